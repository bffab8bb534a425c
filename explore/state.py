"""State as plain data, and the file that holds it.

A state is made of dicts, lists, tuples, numbers, strings and CPU tensors, so that it opens
on any device and without running code from the file.
"""

import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeAlias

import numpy as np
import torch

from explore.errors import InputError

State: TypeAlias = dict[str, Any]

FORMAT = "explore-state"
FORMAT_VERSION = 1
PARTIAL = ".partial"
_NUMPY_TAG = "__numpy__"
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

    They may be numbers, arrays, tensors, containers of these, NumPy or torch generators,
    anything with `state_dict` and `load_state_dict`, or lists of such objects.
    """

    stateful: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        """A copy of the state, which later work does not change."""
        return {name: snapshot(getattr(self, name)) for name in self._state_names()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self._state_names():
            setattr(self, name, restore(getattr(self, name), state[name]))

    def _state_names(self) -> list[str]:
        return [name for cls in reversed(type(self).__mro__) for name in vars(cls).get("stateful", ())]


def snapshot(value: Any) -> Any:
    """A plain copy of `value`."""
    if hasattr(value, "state_dict"):
        return value.state_dict() if isinstance(value, Stateful) else snapshot(value.state_dict())
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray):
        return {_NUMPY_TAG: torch.from_numpy(value.copy())}
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {snapshot(key): snapshot(item) for key, item in value.items()}
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(snapshot(item) for item in value)
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    raise InputError(f"A {type(value).__name__} cannot be saved: give it state_dict and load_state_dict.")


def restore(current: Any, saved: Any) -> Any:
    """The value that `saved` describes: `current` refilled where it is an object, otherwise a new copy."""
    if hasattr(current, "load_state_dict"):
        # Optimisers adopt the tensors that they are given, so they get copies.
        current.load_state_dict(saved if isinstance(current, Stateful) else restore(None, saved))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif isinstance(current, torch.Generator):
        current.set_state(saved)
    elif isinstance(current, list) and current and hasattr(current[0], "load_state_dict"):
        for part, saved_part in zip(current, saved, strict=True):
            restore(part, saved_part)
    elif isinstance(current, dict) and isinstance(saved, Mapping):
        current.clear()  # refilled, so that a Counter or defaultdict stays one
        current.update(restore(None, saved))
    else:
        model = current[0] if isinstance(current, list | tuple) and current else current
        return _thaw(saved, model.device if isinstance(model, torch.Tensor) else None)
    return current


def _thaw(saved: Any, device: torch.device | None) -> Any:
    if isinstance(saved, torch.Tensor):
        return saved.to(device, copy=True)
    if isinstance(saved, Mapping):
        if _NUMPY_TAG in saved:
            return saved[_NUMPY_TAG].cpu().numpy().copy()
        return {key: _thaw(item, device) for key, item in saved.items()}
    if isinstance(saved, list | tuple | set):
        return type(saved)(_thaw(item, device) for item in saved)
    return saved


def save_state(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a state to `path`. An older file there is replaced whole or not at all."""
    with replaced_whole(Path(path)) as file:
        try:
            torch.save({"format": FORMAT, "version": FORMAT_VERSION, "state": dict(state)}, file)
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
    with Path(path).open("rb") as file:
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
    state: State = content["state"]
    return state
