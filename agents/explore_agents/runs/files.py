"""Config files, at their own paths or shipped with the package: YAML as people type it, and their probes."""

import itertools
import math
import os
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, unknown

_LARGEST_FILE = 1_000_000
_LARGEST_EXPANSION = 2_000_000  # characters
_TEXT, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
# Much of the world writes half a million as 500.000, which YAML reads as 500.
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_LARGE_COUNT = re.compile(
    r"(steps|(?<!step)_size|_every|_starts|_work|_seconds|num_envs|simulations|seeds?)$"
)
# YAML 1.1 reads 1e-4 and 1e6 as text.
_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.buffer = self.buffer.replace("\xa0", " ").expandtabs(4)  # the scanner knows only the plain space

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                _refuse_dotted_thousands(key.value, value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Knows the same numbers as the loader, so that it quotes text which looks like one."""


def _exponent_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float:
    value = float(node.value.replace("_", ""))
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _whole_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int | str:
    """YAML 1.1 reads 010 as eight, and 12:30 as 750."""
    if ":" in node.value:
        return str(node.value)
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)
_Loader.add_constructor("!exponent", _exponent_number)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver("!exponent", _EXPONENT, list("-+.0123456789"))


def _refuse_dotted_thousands(key: str, value: yaml.Node) -> None:
    for node in value.value if isinstance(value, yaml.SequenceNode) else [value]:
        dotted = isinstance(node.value, str) and _DOTTED_THOUSANDS.fullmatch(node.value)
        if dotted and _LARGE_COUNT.search(key):
            few, many = node.value.removesuffix(".000"), node.value.replace(".", "_")
            raise yaml.MarkedYAMLError(
                problem=f"{key} is {node.value}, which could mean two numbers. Write {many} or {few}",
                problem_mark=node.start_mark,
            )


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """About the characters that `node` would take with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in sizes:
        sizes[node] = math.inf  # stays if the node holds itself
        parts = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[node]


def _as_typed(key: object, value: yaml.Node) -> yaml.Node:
    """`out` and `init` name folders, even if one looks like a number, as 1.10 and 2024_01_15 do."""
    if key in ("out", "init") and isinstance(value, yaml.ScalarNode) and value.tag != _NULL:
        return yaml.ScalarNode(_TEXT, value.value)
    return value


def _load(text: str | bytes, key: str) -> Any:
    loader = _Loader(text)
    if (root := loader.get_single_node()) is None:
        return None
    if _expanded_size(root, {}) > _LARGEST_EXPANSION:
        raise yaml.MarkedYAMLError(problem=f"its aliases stand for over {_LARGEST_EXPANSION:,} characters")
    _refuse_dotted_thousands(key, root)
    if isinstance(root, yaml.MappingNode) and not key:
        root.value = [(name, _as_typed(name.value, value)) for name, value in root.value]
    return loader.construct_document(_as_typed(key, root))


def parse_yaml(text: str | bytes, source: str, key: str = "") -> Any:
    """Plain data from a YAML document, or from the value of `key` in one. Nothing in it can run as code."""
    try:
        return _load(text, key)
    except yaml.MarkedYAMLError as error:
        hint = " Indent its lines alike, with spaces." if "<block" in str(error.problem) else ""
        line = "" if error.problem_mark is None else f", line {error.problem_mark.line + 1}"
        raise InputError(f"{source}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no config file at {path}.")
    if (size := path.stat().st_size) > _LARGEST_FILE:
        raise InputError(f"{path} has {size:,} bytes, and a config may have {_LARGEST_FILE:,}.")
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold 'key: value' lines.")
    return values or {}


def dump_yaml(values: dict[str, Any]) -> str:
    try:
        return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    except yaml.representer.RepresenterError as error:
        raise InputError(
            f"A config holds only numbers, text, lists and dicts, not {error.args[1]!r}."
        ) from None


def read_probe_file(name: str, path: str) -> NumpyArray:
    try:
        return np.array(np.lib.format.open_memmap(user_path(path), mode="r"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The probe {name!r} must be an observation or a .npy file of some: {error}"
        ) from None


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. `Path.expanduser` would raise on a plain name such as "~draft"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout at its top.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"


def presets() -> dict[str, Path]:
    """Each one's file, by a name such as "montezuma_ram" or "papers/montezuma_rnd"."""
    files = {path.relative_to(_FOLDER).with_suffix("").as_posix(): path for path in _FOLDER.rglob("*.yaml")}
    return dict(sorted(files.items()))


def summary(path: Path) -> str:
    """The first sentence of a config's opening comment."""
    comments = re.findall(r"^#(.*)", path.read_text("utf-8"), re.MULTILINE)
    return re.split(r"(?<=\.)(?<!al\.) ", " ".join(map(str.strip, comments)))[0]


def config_path(source: str | os.PathLike[str]) -> Path:
    """The file at `source` if there is one, and otherwise the shipped config of that name."""
    if (path := user_path(source)).is_file():
        return path
    shipped = presets()
    if (name := Path(source).as_posix().lower()) not in shipped:
        raise InputError(f"There is no config file at {path}. {unknown('shipped config', name, shipped)}")
    return shipped[name]
