"""What an exact count counts, over all of training or within an episode."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Annotated, Any, TypeGuard

import numpy as np
import torch
from pydantic import Field

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.imports import import_object
from explore.core.options import Count
from explore.core.state import Stateful
from explore.core.transitions import Batch
from explore.kernels.count_table import CountTable, digests
from explore.networks.layers import is_frame
from explore.spaces import Codec, Leaf
from explore.spaces.images import Image

Bins = Annotated[Count, Field(ge=2, le=2**30)]
KeyFunction = Callable[[Any], Any]

_GREY_STEP = 8  # 32 greys


class Keys:
    """A batch of observations as uint8 keys [B, n]. `Count` describes the options.

    Args:
        float_bins: in place of `bins`, for the floats that are not whole numbers. Those that are stay exact.
    """

    def __init__(
        self,
        codec: Codec,
        key: KeyFunction | str | None,
        batched: bool,
        bins: int | None,
        downscale: int = 0,
        float_bins: int = 0,
    ) -> None:
        if isinstance(key, str) and ":" in key:
            key = import_object(key)
        if key is not None and not callable(key):
            raise InputError(
                f"key must be a function or module:function, not {key!r}. To choose entries of a Dict, use keys=."
            )
        if key is not None and bins is not None:
            raise InputError("Give key or bins, not both: a key function does its own rounding.")
        if key is not None and downscale:
            raise InputError("Give key or downscale, not both: a key function gets the whole frame.")
        self._codec, self.downscale = codec, downscale
        self.key: KeyFunction | None = key
        self.batched = batched
        self.bins, self.float_bins = bins or None, float_bins

    def __call__(self, obs: Tree) -> NumpyArray:
        codec = self._codec
        if self.downscale or self.float_bins:
            parts = [self._leaf_key(*pair) for pair in zip(codec.leaves, codec.split(obs), strict=True)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        if self.key is None:
            return codec.key_bytes(obs, self.bins)
        # Copies, because key functions often blank part of what they are given.
        arrays = [to_numpy(array).copy() for array in codec.split(obs)]
        if self.batched:
            return _number_keys(self.key(codec.join(arrays)), rows=len(arrays[0]))
        keys = (self.key(codec.join(row)) for row in zip(*arrays, strict=True))
        return np.frombuffer(bytearray().join(map(key_digest, keys)), np.uint8).reshape(-1, 16)

    def on_device(self, obs: Tree) -> torch.Tensor:
        """The same keys, left where `obs` is. Not for a `key` function."""
        pairs = zip(self._codec.leaves, self._codec.split(obs), strict=True)
        return torch.cat([self._tensor_leaf_key(*pair) for pair in pairs], dim=1)

    def identity(self) -> dict[str, Any]:
        return {
            "key": self.key is not None,
            "batched": self.batched,
            "bins": self.bins,
            "downscale": self.downscale or None,
            "float_bins": self.float_bins or None,
        }

    def _leaf_key(self, leaf: Leaf, array: Array) -> NumpyArray:
        if self.downscale and holds_frames(leaf):
            return to_numpy(self._downscaled(leaf, array))
        if not (self.float_bins and holds_floats(leaf)):
            return leaf.key_bytes(array, self.bins)
        values = to_numpy(array).reshape(len(array), leaf.size).astype(leaf.dtype, copy=False)
        cells = leaf.cells(values, self.float_bins) + 0.5  # which no whole number equals
        return np.ascontiguousarray(np.where(values == values.round(), values + 0.0, cells), np.float32).view(
            np.uint8
        )

    def _tensor_leaf_key(self, leaf: Leaf, array: Array) -> torch.Tensor:
        if self.downscale and holds_frames(leaf):
            return self._downscaled(leaf, array)
        if not (self.float_bins and holds_floats(leaf)):
            return leaf.tensor_key_bytes(array, self.bins)
        values = leaf.tensor(array).reshape(len(array), leaf.size)
        cells = leaf.tensor_cells(values, self.float_bins) + 0.5
        return (
            torch.where(values == values.round(), values + 0.0, cells).float().contiguous().view(torch.uint8)
        )

    def _downscaled(self, image: Image, array: Array) -> torch.Tensor:
        return image.frames(to_tensor(array), self.downscale, newest=True).flatten(1) // _GREY_STEP


def holds_floats(leaf: Leaf) -> bool:
    return leaf.dtype.kind == "f" and not isinstance(leaf, Image)


def holds_frames(leaf: Leaf) -> TypeGuard[Image]:
    """A smaller image is a grid world's, where every pixel matters."""
    return isinstance(leaf, Image) and is_frame((1, leaf.height, leaf.width))


def key_digest(key: Any) -> bytes:
    if key is None:
        raise InputError(
            "The key function must return numbers, strings, arrays or tuples of these, not None."
        )
    return hashlib.blake2b(repr(_plain(key)).encode(), digest_size=16).digest()


def _number_keys(result: Any, rows: int) -> NumpyArray:
    if isinstance(result, tuple) and all(_has_rows(part, rows) for part in result):  # such as (x, y)
        return np.concatenate([_number_keys(part, rows) for part in result], axis=1)
    try:
        keys = to_numpy(result)
    except ValueError:
        raise InputError("A batched key returned rows of different lengths.") from None
    if keys.shape[:1] != (rows,) or keys.dtype.kind not in "biuf":
        raise InputError(
            f"A batched key must return {rows} rows of numbers, not {keys.dtype} {keys.shape}. "
            "Without batched=True, a key may be a string or an integer of any size."
        )
    keys = keys.reshape(rows, -1)
    if keys.dtype.kind == "f":
        if not np.isfinite(keys).all():
            raise InputError("The key function returned NaN or infinity.")
        # Whole floats are keyed as integers, so the dtype may vary between calls.
        whole = (keys == np.floor(keys)) & (np.abs(keys) < 2**52)
        keys = np.where(whole, np.where(whole, keys, 0).astype(np.int64), keys.astype(float).view(np.int64))
    return np.ascontiguousarray(keys, np.int64).view(np.uint8)


def _has_rows(part: Any, rows: int) -> bool:
    return isinstance(part, np.ndarray | torch.Tensor) and part.shape[:1] == (rows,)


def _plain(key: Any) -> Any:
    """`key` in a form whose repr is the same for equal keys, in every process."""
    if hasattr(key, "tolist"):
        key = key.tolist()
    match key:
        case tuple() | list():
            return tuple(map(_plain, key))
        case int():  # Python refuses to write the longest in decimal
            return int(key) if key.bit_length() <= 1024 else [hex(key)]
        case float() | Decimal():
            if not math.isfinite(key):
                raise InputError("The key function returned NaN or infinity.")
            return int(key) if key == int(key) else float(key)
        case str() | bytes() | None:
            return key
        case Mapping():
            return _plain(_sorted(list(key.items())))
        case Set():
            return sorted(map(_plain, key), key=repr)
        case bytearray():
            return bytes(key)
        case Fraction() | complex():
            parts = key.as_integer_ratio() if isinstance(key, Fraction) else (key.real, key.imag)
            return [type(key).__name__, _plain(parts)]
        case Enum():
            return [key.name]
    if dataclasses.is_dataclass(key) and not isinstance(key, type):
        return _plain(dataclasses.astuple(key))
    raise InputError(
        f"The key function must return numbers, strings, arrays or tuples of these, not {key!r}."
    )


def _sorted(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:  # names of several types
        return sorted(items, key=lambda item: repr(_plain(item[0])))


_BINS = 32  # exact floats seldom repeat, even within an episode
_LEAST_PRUNED = 4096  # keys


class Episodes(Stateful):
    """Numbers each env's episodes, so that no two share a number. A change of N opens new ones."""

    stateful = ("current",)

    def __init__(self) -> None:
        self.current: Any = np.zeros(0, np.int64)
        """Each env's open episode; 0 before its first."""

    def advance(self, batch: Batch) -> tuple[NumpyArray, NumpyArray]:
        """For each row, whether it opens an episode, and that episode's number."""
        opens = self.opening(batch)
        opened = np.zeros(batch.shape, np.int64)
        opened[batch.time[opens], batch.env[opens]] = self.current.max(initial=0) + 1 + np.arange(opens.sum())
        numbers = np.maximum(np.maximum.accumulate(opened), self._continued(batch))
        self.current = numbers[-1]
        return opens, numbers[batch.time, batch.env]

    def advance_on_device(
        self, batch: Batch, first: torch.Tensor, valid: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`advance`, for one step of each env. `current` is left on the device."""
        current = to_tensor(self._continued(batch), valid.device)
        opens = valid & (first | (current == 0))
        self.current = numbers = torch.where(opens, current.max() + opens.cumsum(0), current)
        return opens, numbers

    def opening(self, batch: Batch) -> NumpyArray:
        """Which rows open an episode. Changes nothing."""
        opens = batch.first.copy()
        envs, earliest = np.unique(batch.env, return_index=True)
        opens[earliest[self._continued(batch)[envs] == 0]] = True
        return opens

    def _continued(self, batch: Batch) -> NumpyArray:
        return self.current if len(self.current) == batch.num_envs else np.zeros(batch.num_envs, np.int64)


class EpisodeCounts(Stateful):
    """Visits to each key within its episode. The state that an episode opens in counts as visited."""

    stateful = ("episodes", "table", "prune_at")

    def __init__(self, codec: Codec, key: KeyFunction | str | None, batched: bool, bins: int | None) -> None:
        self.keys = Keys(codec, key, batched, _BINS if key is None and bins is None else bins)
        self.episodes = Episodes()
        self.table = CountTable()
        self.prune_at = _LEAST_PRUNED

    def add(self, batch: Batch) -> NumpyArray:
        """[B] visits to each row's successor, that visit included."""
        # A key function may raise, so it runs before anything changes.
        opening = np.flatnonzero(self.episodes.opening(batch))
        reached = self.keys(batch.next_obs)
        starts = self.keys(map_tree(lambda rows: rows[opening], batch.obs)) if len(opening) else None
        _, episode = self.episodes.advance(batch)
        if starts is not None:
            self.table.add(_in_episode(starts, episode[opening]))
        counts = self.table.add(_in_episode(reached, episode))
        if self.table.size > self.prune_at:
            self.table.keep_second_words(self.episodes.current)
            self.prune_at = max(2 * self.table.size, _LEAST_PRUNED)
        return counts


def _in_episode(keys: NumpyArray, episode: NumpyArray) -> NumpyArray:
    """Two words: 64 bits of the key, which is ample for one episode, and then the episode's number."""
    return np.stack([_folded(digests(keys)), episode.astype(np.uint64)], axis=1).view(np.uint8)


def _folded(words: NumpyArray) -> NumpyArray:
    """Two words may be a short key as it stands, so they are digested before one is dropped."""
    return (
        words[:, 0] if words.shape[1] == 1 else digests(np.pad(words, [(0, 0), (0, 1)]).view(np.uint8))[:, 0]
    )
