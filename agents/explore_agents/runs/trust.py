"""Which code a run's folder may name: only what this user has named before, or has allowed.

A record is the reference and where its module lies, so a stranger's module of the same name is not covered.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore_agents.core.agent import Agent
from explore_agents.runs.files import presets, read_yaml
from explore_agents.runs.user_code import reference_to

_NEVER_CODE = {"device", "out", "init", "probes"}
_allowed_here: set[str] = set()
"""So that a process with no home folder to write to can still train."""


def allow(values: Mapping[str, Any], *, must_record: bool = False) -> list[str]:
    """Remember the code that these config keys name as the user's own choice. Returns its references."""
    records = _records(values)
    _allowed_here.update(records)
    for record in records:
        with suppress(*(() if must_record else (OSError,))):
            if not (file := _file_of(record)).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(record, "utf-8")
    _import_from_the_working_folder(records)
    return sorted(set(records.values()))


def require_trust(values: Mapping[str, Any], run: Path) -> None:
    """Refuse config keys of the folder `run` that would import or call anything else."""
    records = {record: text for record, text in _records(values).items() if not _is_harmless(text)}
    strange = {
        text for record, text in records.items() if not (record in _allowed_here or _file_of(record).exists())
    }
    if strange:
        raise InputError(
            f"{run} names code that opening it would run: {', '.join(map(repr, sorted(strange)))}. "
            "If you trust that code, allow it once with `explore trust` and this folder."
        )
    _import_from_the_working_folder(records)


def _records(values: Mapping[str, Any]) -> dict[str, str]:
    """Any text with a colon counts if a module has its name, since an env may pass an option on to be imported."""
    texts = _texts({key: value for key, value in values.items() if key not in _NEVER_CODE})
    references = {
        part for text in texts for part in (text, *map(str.strip, re.split("[+*]", text))) if ":" in part
    }
    return {
        f"{text} in {origin}": text
        for text in references
        for module in (text.partition(":")[0], text.rpartition(":")[0])
        if (origin := _origin(module.partition(".")[0]))
    }


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple | set):
        for part in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _texts(part)
    elif isinstance(value, bytes):  # which the config then reads as text
        yield value.decode(errors="replace")
    elif isinstance(text := reference_to(value), str):
        yield text


def _origin(package: str) -> str | None:
    """Where a top-level module lies, found without running it."""
    if package in sys.modules and getattr(sys.modules[package], "__spec__", None) is None:  # as a main script
        return str(getattr(sys.modules[package], "__file__", "this program"))
    with suppress(ImportError, ValueError):
        if spec := find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())]):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            return os.path.realpath(place) if Path(place).exists() else place or package
    return None


def _is_harmless(reference: str) -> bool:
    """An env id or a class of the right kind that is loaded already, or what a shipped config names."""
    module, _, name = reference.partition(":")
    if module in sys.modules:
        found = vars(sys.modules[module]).get(name)
        if name in gymnasium.registry or (
            isinstance(found, type) and issubclass(found, gymnasium.Env | Bonus | Agent)
        ):
            return True
    return module.startswith("explore_envs.") and reference in _texts(
        list(map(read_yaml, presets().values()))
    )


def _file_of(record: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "explore/trusted" / hashlib.sha256(record.encode(errors="replace")).hexdigest()


def _import_from_the_working_folder(records: Mapping[str, str]) -> None:
    """Not sooner, since that folder may be a stranger's, and libraries try to import what may be missing."""
    if records and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
