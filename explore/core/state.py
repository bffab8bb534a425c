"""State as plain data, and the file that holds it.

A state is made of dicts, lists, tuples, numbers, strings and CPU tensors, so that it opens
on any device and without running code from the file.
"""

import copy
import functools
import io
import os
import pickle
import zipfile
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeAlias

import numpy as np
import torch

from explore.core.errors import InputError

State: TypeAlias = dict[str, Any]
Saved: TypeAlias = tuple[str, ...] | dict[str, str]

FORMAT = "explore-state"
FORMAT_VERSION = 7
PARTIAL = ".partial"
_NUMPY_TAG, _SPARSE_TAG = "__numpy__", "__sparse__"
_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SMALL = 4096  # entries
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    OSError,
    LookupError,
    ValueError,
)


class DamagedFile(InputError):
    """A state file cannot be read."""


class Stateful:
    """Saves and restores the attributes named in `stateful`, those of base classes included.

    They may be numbers, arrays, tensors, NumPy or torch generators, anything with `state_dict` and
    `load_state_dict`, or containers of these. Objects and parameters are refilled in place.

    A dotted name, such as "trainer.buffer", is saved under its last part. A dict in place of the tuple
    gives each saved key its attribute, so that an attribute can be renamed and old files still open.
    """

    stateful: ClassVar[Saved] = ()

    def state_dict(self) -> State:
        """A copy of the state, which later work does not change."""
        return {key: snapshot(attrgetter(path)(self)) for key, path in self._saved_attributes().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, path in self._saved_attributes().items():
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, self)
            setattr(owner, name, restore(getattr(owner, name), state[key], path))

    def _saved_attributes(self) -> dict[str, str]:
        paths: dict[str, str] = {}
        for cls in reversed(type(self).__mro__):
            own = vars(cls).get("stateful", ())
            if isinstance(own, str):
                raise InputError(f"{cls.__name__}.stateful must be a tuple of names: write ({own!r},).")
            paths |= own if isinstance(own, dict) else {path.rpartition(".")[2]: path for path in own}
        return paths


def snapshot(value: Any) -> Any:
    """A plain copy of `value`. An object's state is an OrderedDict, by which `Stateful` tells it from data."""
    if hasattr(value, "state_dict"):
        state = value.state_dict() if isinstance(value, Stateful) else snapshot(value.state_dict())
        return OrderedDict(state) if isinstance(state, dict) else state
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return {_NUMPY_TAG: torch.from_numpy(value.copy())}
    if isinstance(value, np.random.Generator):
        return OrderedDict(snapshot(value.bit_generator.state))
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {snapshot(key): snapshot(item) for key, item in value.items()}
    for kind, plain in ((list | deque, list), (tuple, tuple), (set, set)):
        if isinstance(value, kind):
            return plain(snapshot(item) for item in value)
    if value is None or (isinstance(value, int | float | str | bytes) and not isinstance(value, Enum)):
        return value
    kind_name = f"array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
    raise InputError(f"A {kind_name} cannot be saved: give it state_dict and load_state_dict.")


def is_plain(value: Any) -> bool:
    """Whether a file can hold `value` as it is."""
    if isinstance(value, Mapping | list | tuple):
        return all(map(is_plain, value.values() if isinstance(value, Mapping) else value))
    return value is None or type(value) in (bool, int, float, str)


def restore(current: Any, saved: Any, name: str | None = None) -> Any:
    """The value that `saved` describes: `current` refilled where it is an object, otherwise a new copy.

    With the `name` of an attribute, an object's state is refused if there is no object to take it.
    """
    if hasattr(current, "load_state_dict"):
        # Optimisers adopt the tensors that they are given, so they get copies.
        current.load_state_dict(saved if isinstance(current, Stateful) else restore(None, saved))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = restore(None, saved)
    elif isinstance(current, torch.Generator):
        current.set_state(saved)
    elif isinstance(current, torch.Tensor) and _is_object(current):
        if current.shape != saved.shape:
            raise InputError(
                f"{name} has shape {tuple(current.shape)}, and was saved with {tuple(saved.shape)}"
            )
        current.detach().copy_(saved)
    elif isinstance(saved, torch.Tensor):
        return saved.to(current.device if isinstance(current, torch.Tensor) else None, copy=True)
    elif isinstance(saved, OrderedDict) and name is not None:
        raise InputError(f"{name} held an object when it was saved, so build that before loading")
    elif isinstance(saved, Mapping):
        return _refilled_mapping(current, saved, name)
    elif isinstance(saved, list | tuple | set):
        return _refilled_collection(current, saved, name)
    else:
        return saved
    return current


def _refilled_mapping(current: Any, saved: Mapping[Any, Any], name: str | None) -> Any:
    if _NUMPY_TAG in saved:
        return saved[_NUMPY_TAG].cpu().numpy().copy()
    if not isinstance(current, dict):
        current = {}
    if missing := [key for key, item in current.items() if key not in saved and _is_object(item)]:
        raise InputError(f"{name} was saved without {missing[0]!r}")
    make = getattr(current, "default_factory", None) or type(None)
    items = {
        key: restore(current[key] if key in current else make(), item, name) for key, item in saved.items()
    }
    current.clear()  # refilled, so that a Counter or defaultdict stays one
    current.update(items)
    return current


def _refilled_collection(current: Any, saved: Any, name: str | None) -> Any:
    parts = list(current) if isinstance(current, list | tuple | deque) else []
    if any(map(_is_object, parts)):
        if len(parts) != len(saved):
            raise InputError(f"{name} has {len(parts)} parts, and was saved with {len(saved)}")
    else:  # data may have grown or shrunk. New tensors join the first on its device
        spare = parts[0] if parts and isinstance(parts[0], torch.Tensor) else None
        kinds = [copy.copy(part) if isinstance(part, dict) else part for part in parts[: len(saved)]]
        parts = kinds + [spare] * (len(saved) - len(kinds))
    items = [restore(part, item, name) for part, item in zip(parts, saved, strict=True)]
    if isinstance(current, deque):
        return deque(items, current.maxlen)
    return current._make(items) if hasattr(current, "_make") else type(saved)(items)


def _is_object(value: Any) -> bool:
    """Whether `value` is or holds something that others may refer to, and that must be refilled in place."""
    if isinstance(value, torch.Tensor):
        return isinstance(value, torch.nn.Parameter) or (value.requires_grad and value.is_leaf)
    if isinstance(value, dict | list | tuple | deque):
        return any(map(_is_object, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "load_state_dict") or isinstance(value, np.random.Generator | torch.Generator)


def save_state(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a state to `path`. An older file there is replaced whole or not at all."""
    with replaced_whole(Path(path).expanduser()) as file:
        try:
            torch.save({"format": FORMAT, "version": FORMAT_VERSION, "state": _sparse(dict(state))}, file)
        except RuntimeError as error:  # torch buries a full disk under an error of its own
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


@contextmanager
def replaced_whole(target: Path) -> Iterator[BinaryIO]:
    """A file that takes `target`'s place only once it is complete and on the disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_state(path: str | os.PathLike[str]) -> State:
    """Read what `save_state` wrote, onto the CPU and without running code from the file."""
    return load_versioned_state(path)[1]


def load_versioned_state(path: str | os.PathLike[str]) -> tuple[int, State]:
    """The format version of the file, and its state."""
    with Path(path).expanduser().open("rb") as file:
        try:
            # torch writes checksums but never reads them, and skips an entry that is marked as a folder.
            archive = zipfile.ZipFile(file)
            if archive.testzip() is not None or any(
                entry.external_attr & 0x10 for entry in archive.infolist()
            ):
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except _UNREADABLE as error:
            raise DamagedFile(f"{path} is damaged, or is not an explore state file.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DamagedFile(f"{path} is not an explore state file.")
    if content["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['version']}; this release reads up to {FORMAT_VERSION}. "
            "Upgrade explore-rl."
        )
    return content["version"], _dense(content["state"])


def pack_state(state: State) -> bytes:
    torch.save(_sparse(state), file := io.BytesIO())
    return file.getvalue()


def unpack_state(packed: bytes) -> State:
    return dict(_dense(torch.load(io.BytesIO(packed), weights_only=True)))


def _sparse(value: Any) -> Any:
    """Tables are made at their full size, so of one that is mostly zeros, a file holds only the rest."""
    if not isinstance(value, torch.Tensor):
        return _map_items(_sparse, value)
    if value.numel() < _SMALL or value.itemsize not in _SAME_SIZE or not value.is_contiguous():
        return value
    bits = value.view(-1).view(_SAME_SIZE[value.itemsize])
    if 2 * int(bits.count_nonzero()) * (8 + value.itemsize) > value.nbytes:
        return value
    places = bits.nonzero()[:, 0]
    return {_SPARSE_TAG: (tuple(value.shape), value.dtype, places, bits[places])}


def _dense(value: Any) -> Any:
    if not (isinstance(value, dict) and _SPARSE_TAG in value):
        return _map_items(_dense, value)
    shape, dtype, places, bits = value[_SPARSE_TAG]
    tensor = bits.new_zeros(shape)
    tensor.view(-1)[places] = bits
    return tensor.view(dtype)


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        return type(value)(zip(value, map(function, value.values()), strict=True))
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value
