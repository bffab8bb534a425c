"""The names, settings and files of release 0.1, which keep working. New code needs nothing from here."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec


class _Finder:
    """Loads the table of names, and torch with it, only once a learner is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("explore_agents.") or name.split(".")[1] in ("__main__", "cli", "compat"):
            return None
        from explore_agents.compat.names import ALIASES

        return ALIASES.find_spec(name, path)


sys.meta_path.insert(0, _Finder())
