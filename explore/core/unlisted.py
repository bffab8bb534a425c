"""What a user's own agent or bonus keeps in attributes that its `stateful` leaves out, which is saved too."""

import dis
import functools
import inspect
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from explore.core.errors import InputError
from explore.core.state import Stateful, restore, snapshot

Place = tuple[Any, ...]
"""Attribute names and keys, from the owner down."""

_OUR_PACKAGES = ("explore", "explore_agents", "explore_envs")
_LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_SCALARS = bool | int | float | str | np.generic | None


class _Part(NamedTuple):
    holder: Any
    value: Any
    has_parts: bool


class Unlisted:
    """Make it once `owner` is built. It looks into objects of the user's own classes too.

    A number is saved only once it has changed, since it may have come from a setting that a load replaces.
    """

    def __init__(self, owner: Stateful) -> None:
        self._owner = owner
        self._built = {
            place: part.value if isinstance(part.value, _SCALARS) else ... for place, part in self._parts()
        }

    def saved(self) -> dict[Place, Any]:
        values = {}
        for place, part in self._parts():
            is_as_built = isinstance(part.value, _SCALARS) and part.value is self._built.get(place, ...)
            if not (part.has_parts or is_as_built):
                with suppress(InputError):  # a function, a file or another library's object
                    values[place] = snapshot(part.value)
        return values

    def require_saveable(self) -> None:
        """Objects made after the owner could not be made again. A class with a `stateful` has chosen to lose them."""
        kind = type(self._owner)
        if any("stateful" in vars(cls) for cls in kind.__mro__ if not is_ours(cls.__module__)):
            return
        for place, part in self._parts():
            if part.has_parts and self._built.get(place) is not ...:
                raise InputError(
                    f"{kind.__name__}.{place[0]} holds objects that cannot be saved. Keep their numbers in "
                    "arrays or dicts, or set stateful = () to save the rest without them."
                )

    def load(self, saved: Mapping[Place, Any], rows: tuple[int, int] | None = None) -> None:
        """`rows` are the numbers of envs then and now. An array with a row for each env is kept if they differ."""
        parts = dict(self._parts()) | {(): _Part(None, self._owner, True)}
        for place, state in saved.items():
            if place[:-1] not in parts:
                continue
            holder, current = parts[place[:-1]].value, parts[place].value if place in parts else None
            value = restore(current, state, ".".join(map(str, place)))
            old, new = (getattr(each, "shape", ()) for each in (value, current))
            if isinstance(current, np.ndarray) and old == new and current.flags.writeable:
                current[...] = value  # a policy may share it
            elif value is not current and not (old != new and (*old[:1], *new[:1]) == rows):
                (holder if isinstance(holder, dict | list) else vars(holder))[place[-1]] = value

    def _parts(self) -> Iterator[tuple[Place, _Part]]:
        owner = self._owner
        if is_ours(type(owner).__module__):
            return
        known = {path.partition(".")[0] for path in owner._saved_attributes().values()}
        known |= _our_attributes(type(owner))
        seen = {id(owner), *(id(value) for name, value in vars(owner).items() if name in known)}
        yield from self._walk(
            owner, {name: vars(owner)[name] for name in vars(owner) if name not in known}, (), seen
        )

    def _walk(
        self, holder: Any, values: Mapping[Any, Any], above: Place, seen: set[int]
    ) -> Iterator[tuple[Place, _Part]]:
        for key, value in values.items():
            if id(value) in seen and not isinstance(value, _SCALARS):
                continue
            place, inner = (*above, key), self._inside(value)
            yield place, _Part(holder, value, inner is not None)
            if inner is not None and (not hasattr(self, "_built") or self._built.get(place) is ...):
                yield from self._walk(value, inner, place, seen | {id(value)})

    def _inside(self, value: Any) -> Mapping[Any, Any] | None:
        """The attributes of a user's object with no `state_dict`, or the items of a container of such."""
        if isinstance(value, dict | list | tuple | deque):
            first = next(iter(value.values() if isinstance(value, dict) else value), None)
            if first is value or self._inside(first) is None:
                return None
            return value if isinstance(value, dict) else dict(enumerate(value))
        if hasattr(value, "state_dict") or isinstance(value, gymnasium.Env | gymnasium.Space):
            return None
        is_own = isinstance(value, SimpleNamespace) or is_users(
            type(value).__module__, type(self._owner).__module__
        )
        return getattr(value, "__dict__", None) if is_own else None


@functools.cache
def _our_attributes(kind: type) -> set[str]:
    """Those that the library's base classes assign. They look after their own."""
    methods = (each for cls in kind.__mro__ if is_ours(cls.__module__) for each in vars(cls).values())
    code = (
        step for each in methods if inspect.isfunction(each) for step in dis.Bytecode(inspect.unwrap(each))
    )
    return {step.argval for step in code if step.opname == "STORE_ATTR"} | {"_constructed_with"}


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in _OUR_PACKAGES


@functools.cache
def is_users(module: str, beside: str) -> bool:
    """Whether `module` is in the same package as the user's module `beside`, or else is no installed library."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if package == beside.partition(".")[0]:
        return True
    return (
        file is not None
        and not is_ours(package)
        and package not in sys.stdlib_module_names
        and not any(Path(file).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    )
