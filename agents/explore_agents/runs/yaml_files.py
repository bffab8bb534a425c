"""YAML as people type it."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from explore.errors import InputError

_LARGEST_FILE = 1_000_000
# YAML 1.1 reads 1e-4 and 1e6 as text.
_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.buffer = self.buffer.replace("\xa0", " ").expandtabs(4)  # the scanner knows only the plain space

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Knows the same numbers as the loader, so that it quotes text which looks like one."""


def _exponent_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float:
    value = float(node.value.replace("_", ""))
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _whole_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    """YAML 1.1 reads 010 as eight."""
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)
_Loader.add_constructor("!exponent", _exponent_number)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver("!exponent", _EXPONENT, list("-+.0123456789"))


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Plain data from YAML text. Nothing in it can run as code."""
    try:
        return yaml.load(text, _Loader)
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
