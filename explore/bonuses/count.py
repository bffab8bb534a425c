"""Exact visit counts."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from explore.arrays import NumpyArray, Tree, to_numpy
from explore.bonuses.counting import KeyCountBonus
from explore.errors import InputError, flag, integer
from explore.imports import import_object


class Count(KeyCountBonus):
    """b = 1/√N(s′), this visit included (Strehl and Littman 2008). Default beta: 0.1.

    Args:
        key: maps one observation to what is counted: a number, string, array, or tuple of these.
            It may be named as "module:function". By default the whole observation is counted.
        batched: `key` takes a batch [B, ...] and returns numbers [B] or [B, k], which is far faster.
        bins: cut each float entry's range into this many cells, since exact floats seldom repeat.
    """

    default_beta = 0.1

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        key: Callable[[Any], Any] | str | None = None,
        batched: bool = False,
        bins: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        if isinstance(key, str) and ":" in key:
            key = import_object(key)
        if key is not None and not callable(key):
            raise InputError(
                f"key must be a function or module:function, not {key!r}. To choose entries of a Dict, use keys=."
            )
        if key is not None and bins is not None:
            raise InputError("Give key or bins, not both: a key function does its own rounding.")
        self.key: Callable[[Any], Any] | None = key
        self.batched = flag("batched", batched)
        self.bins = None if bins is None else integer("bins", bins, 2, 2**30)

    def state_keys(self, obs: Tree) -> NumpyArray:
        if self.key is None:
            return self.observations.key_bytes(obs, self.bins)
        # Copies, because key functions often blank part of what they are given.
        arrays = [to_numpy(array).copy() for array in self.observations.split(obs)]
        if self.batched:
            return _number_keys(self.key(self.observations.join(arrays)), rows=len(arrays[0]))
        keys = (self.key(self.observations.join(row)) for row in zip(*arrays, strict=True))
        digests = (hashlib.blake2b(repr(_plain(key)).encode(), digest_size=16).digest() for key in keys)
        return np.frombuffer(bytearray().join(digests), np.uint8).reshape(-1, 16)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "key": self.key is not None, "batched": self.batched, "bins": self.bins}


def _number_keys(result: Any, rows: int) -> NumpyArray:
    keys = to_numpy(result)
    if keys.shape[:1] != (rows,) or keys.dtype.kind not in "biuf":
        raise InputError(f"A batched key must return {rows} rows of numbers, not {keys.dtype} {keys.shape}.")
    keys = keys.reshape(rows, -1)
    if keys.dtype.kind == "f":
        if not np.isfinite(keys).all():
            raise InputError("The key function returned NaN or infinity.")
        # Whole floats are keyed as integers, so the dtype may vary between calls.
        whole = (keys == np.floor(keys)) & (np.abs(keys) < 2**52)
        keys = np.where(whole, np.where(whole, keys, 0).astype(np.int64), keys.astype(float).view(np.int64))
    return np.ascontiguousarray(keys, np.int64).view(np.uint8)


def _plain(key: Any) -> Any:
    """`key` in a form whose repr is the same for equal keys, in every process."""
    if hasattr(key, "tolist"):
        key = key.tolist()
    if isinstance(key, Mapping):
        key = sorted(key.items())
    if isinstance(key, tuple | list):
        return tuple(map(_plain, key))
    if isinstance(key, int | float):
        if not math.isfinite(key):
            raise InputError("The key function returned NaN or infinity.")
        return int(key) if key == int(key) else key
    if isinstance(key, str | bytes):
        return key
    raise InputError(
        f"The key function must return numbers, strings, arrays or tuples of these, not {key!r}."
    )
