"""The configs that come with the package, which run by name."""

import os
import re
from pathlib import Path

from explore.core.errors import InputError, unknown
from explore_agents.runs.paths import user_path

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout at its top.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"


def presets() -> dict[str, Path]:
    """Each one's file, by a name such as "montezuma_ram" or "papers/montezuma_rnd"."""
    files = {path.relative_to(_FOLDER).with_suffix("").as_posix(): path for path in _FOLDER.rglob("*.yaml")}
    return dict(sorted(files.items()))


def summary(path: Path) -> str:
    """The first sentence of a config's opening comment."""
    lines = [
        line.removeprefix("#").strip()
        for line in path.read_text("utf-8").splitlines()
        if line.startswith("#")
    ]
    return re.split(r"(?<=\.)(?<!al\.) ", " ".join(lines))[0]


def config_path(source: str | os.PathLike[str]) -> Path:
    """The file at `source` if there is one, and otherwise the shipped config of that name."""
    path, shipped = user_path(source), presets()
    if path.is_file():
        return path
    if (name := Path(source).as_posix().lower()) not in shipped:
        raise InputError(f"There is no config file at {path}. {unknown('shipped config', name, shipped)}")
    return shipped[name]
