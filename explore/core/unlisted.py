"""What a user's own agent or bonus keeps in attributes that its `stateful` leaves out, which is saved too."""

import dis
import functools
import inspect
import pickle
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from explore.core.errors import InputError
from explore.core.state import State, Stateful, restore, snapshot

Place = tuple[Any, ...]
"""Attribute names and keys, from the owner down."""

_OUR_PACKAGES = ("explore", "explore_agents", "explore_envs")
_LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_SCALARS = bool | int | float | str | bytes | np.number | np.bool_ | None
_CONTAINERS = (dict, list, tuple, set, deque)
DATA, OBJECTS, _PARTS = "plain_values", "objects", "parts"
"""Data is replaced by a load, objects are refilled, and anything with parts is looked into."""


class _Found(NamedTuple):
    kind: str
    value: Any


class Unlisted:
    """Make it once `owner` is built. It looks into containers, and into objects of the user's own classes."""

    def __init__(self, owner: Stateful) -> None:
        self._owner = owner
        self._kinds: dict[Place, str] | None = None
        found = dict(self._found())
        self._kinds = {place: each.kind for place, each in found.items()}
        self._digests = {place: _digest(each.value) for place, each in found.items() if each.kind == DATA}

    def saved(self) -> State:
        """Empty if there is nothing. A number that is as it was built is left out."""
        state: State = {}
        for place, (kind, value) in self._found():
            if kind == _PARTS or self._is_late(place, kind):
                continue
            if kind == DATA and _digest(value) == self._digests.get(place):
                if isinstance(value, _SCALARS | Enum):
                    continue
                state.setdefault("as_built", []).append(place)
            state.setdefault(kind, {})[place] = value.name if isinstance(value, Enum) else snapshot(value)
        return state

    def require_saveable(self) -> None:
        """A load could not make objects again that came after the owner. A class with a `stateful` may lose them."""
        cls = type(self._owner)
        if any("stateful" in vars(base) for base in cls.__mro__ if not is_ours(base.__module__)):
            return
        found = dict(self._found())
        kept = {id(each.value) for place, each in found.items() if not self._is_late(place, each.kind)}
        for place, (kind, value) in found.items():
            # Such as a policy, which only refers to what is saved anyway.
            parts = [value] if kind != _PARTS or isinstance(value, _CONTAINERS) else vars(value).values()
            if self._is_late(place, kind) and not all(
                isinstance(p, _SCALARS) or id(p) in kept for p in parts
            ):
                raise InputError(
                    f"{cls.__name__}.{place[0]} holds objects that cannot be saved, since a load would not make "
                    "them. Make them in build, or set stateful = () to save the rest without them."
                )

    def load(
        self,
        saved: Mapping[str, Any],
        *,
        as_built: bool = True,
        envs: tuple[int, int] | None = None,
        skip: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        """Load what `saved` gave, but for the present values to `skip`.

        Args:
            as_built: whether to load what had not changed, which may have come from settings that now have.
            envs: their number then and now. Where that explains another shape, the present value stays.
        """
        present = {place: each.value for place, each in self._found()} | {(): self._owner}
        stale = () if as_built else saved.get("as_built", ())
        for place, state in (saved.get(DATA, {}) | saved.get(OBJECTS, {})).items():
            holder, current = present.get(place[:-1]), present.get(place)
            if holder is None or place in stale or skip(current):
                continue
            name = ".".join(map(str, place))
            value = type(current)[state] if isinstance(current, Enum) else restore(current, state, name)
            old, new = _shape(value), _shape(current)
            if isinstance(current, np.ndarray) and old == new and current.flags.writeable:
                current[...] = value  # a policy may share it
            elif (old == new or envs not in [*zip(old, new, strict=False)]) and not isinstance(holder, tuple):
                (holder if isinstance(holder, _CONTAINERS) else vars(holder))[place[-1]] = value  # type: ignore[index]

    def _is_late(self, place: Place, kind: str) -> bool:
        return kind != DATA and self._kinds is not None and self._kinds.get(place) != kind

    def _found(self) -> Iterator[tuple[Place, _Found]]:
        owner = self._owner
        if not is_ours(type(owner).__module__):
            known = {path.partition(".")[0] for path in owner._saved_attributes().values()}
            known |= _our_attributes(type(owner).__mro__)
            seen = {id(owner), *(id(value) for name, value in vars(owner).items() if name in known)}
            yield from self._walk(
                {name: part for name, part in vars(owner).items() if name not in known}, (), seen
            )

    def _walk(
        self, values: Mapping[Any, Any], above: Place, seen: set[int]
    ) -> Iterator[tuple[Place, _Found]]:
        for key, value in values.items():
            is_seen = id(value) in seen and not isinstance(value, _SCALARS)
            if is_seen or not _is_data(key) or (kind := self._kind(value)) is None:
                continue
            place = (*above, key)
            yield place, _Found(kind, value)
            if kind == _PARTS and not self._is_late(place, kind):
                items = value if isinstance(value, dict) else None
                items = items or (dict(enumerate(value)) if isinstance(value, _CONTAINERS) else vars(value))
                yield from self._walk(items, place, seen | {id(value)})

    def _kind(self, value: Any) -> str | None:
        """None for what holds nothing that is learned, such as a function, a file or another library's object."""
        is_generator = isinstance(value, np.random.Generator | torch.Generator)
        if is_generator or (isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf):
            return OBJECTS
        if isinstance(value, type | gymnasium.Env | gymnasium.Space):
            return None
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return OBJECTS
        if isinstance(value, Enum | torch.Tensor) or _is_data(value):
            return DATA
        is_own = is_users(type(value).__module__, type(self._owner).__module__) and hasattr(value, "__dict__")
        return _PARTS if is_own or isinstance(value, (*_CONTAINERS, SimpleNamespace)) else None


def _is_data(value: Any) -> bool:
    """Whether it comes back from a file as it is. A named tuple would not, nor a tensor on a GPU."""
    if isinstance(value, _CONTAINERS):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return not hasattr(value, "_make") and all(map(_is_data, parts))
    if isinstance(value, torch.Tensor):
        return value.is_cpu and not (value.requires_grad and value.is_leaf)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return isinstance(value, _SCALARS) and not isinstance(value, Enum)


def _digest(value: Any) -> Any:
    if isinstance(value, _CONTAINERS):
        return zlib.crc32(
            pickle.dumps(list(map(_digest, value.items() if isinstance(value, dict) else value)))
        )
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    return zlib.crc32(np.ascontiguousarray(value).data) if isinstance(value, np.ndarray) else repr(value)


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))


@functools.cache
def _our_attributes(classes: tuple[type, ...]) -> set[str]:
    """Those that the library's base classes assign. They look after their own."""
    methods = (each for cls in classes if is_ours(cls.__module__) for each in vars(cls).values())
    code = (
        step for each in methods if inspect.isfunction(each) for step in dis.Bytecode(inspect.unwrap(each))
    )
    return {step.argval for step in code if step.opname == "STORE_ATTR"} | {"_constructed_with", "_unlisted"}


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
