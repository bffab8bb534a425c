"""Batches of observations and actions, copied into one array per leaf of their space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from explore.boundary.values import fitted
from explore.core.arrays import NumpyArray, Tree
from explore.core.errors import InputError
from explore.spaces import Codec

_NAME = "The env's observation"


def read_batch(codec: Codec, obs: Tree, rows: int) -> list[NumpyArray]:
    """`obs` has `rows` observations. A single one needs no axis for that."""
    if obs is None:
        raise InputError(f"{_NAME} is None.")
    if isinstance(obs, list | tuple) and isinstance(codec.space, spaces.Dict):  # one dict per env
        each = [read_batch(codec, own, 1) for own in obs]
        obs = codec.join([np.concatenate(parts) for parts in zip(*each, strict=True)])
    parts = zip(codec.leaves, codec.split(obs, _NAME), strict=True)
    return [fitted(part, (rows,), leaf.space, _NAME + leaf.label) for leaf, part in parts]


def read_actions(codec: Codec, actions: Tree, rows: int) -> Tree:
    """A copy of `rows` actions, if they are in the space."""
    space = codec.space
    if isinstance(space, spaces.Discrete) and 0 < rows <= 64:  # Python checks a few faster than NumPy
        array = fitted(codec.split(actions, "action")[0], (rows,), space, "action")
        chosen, first = array.tolist(), int(space.start)
        if array.dtype == space.dtype and first <= min(chosen) and max(chosen) < first + int(space.n):
            return array
    arrays = []
    for leaf, part in zip(codec.leaves, codec.split(actions, "action"), strict=True):
        array = fitted(part, (rows,), leaf.space, "action" + leaf.label)
        if array.dtype.kind == "f" and leaf.dtype.kind != "f" and isinstance(leaf.space, spaces.Box):
            # Gaussian policies fill any Box with fractions.
            array = fitted(array.round().clip(leaf.space.low, leaf.space.high), (rows,), leaf.space, "action")
        arrays.append(array)
    return codec.join(codec.checked(codec.join(arrays), (rows,), "action"))


def read_partial_reset(
    codec: Codec, obs: Tree, before: list[NumpyArray], mask: NumpyArray
) -> list[NumpyArray]:
    """Gymnasium's envs return every env's observation. envpool returns only those that it reset."""
    if np.shape(codec.split(obs, _NAME)[0])[:1] != (mask.sum(),):
        return read_batch(codec, obs, len(mask))
    arrays = [array.copy() for array in before]
    for array, part in zip(arrays, read_batch(codec, obs, mask.sum()), strict=True):
        array[mask] = part
    return arrays


def read_final(codec: Codec, final: Any, env: int, done: NumpyArray) -> list[NumpyArray] | None:
    """One env's last observation, as a batch of one; None if `final` holds none that fits the space.

    `final` is a batch or a sequence of observations, for all envs or only for those that are `done`.
    """

    def own(rows: Any) -> Any:
        return rows[env if len(rows) == len(done) else np.count_nonzero(done[:env])]

    sequence = list if isinstance(codec.space, spaces.Tuple) else list | tuple
    try:
        if isinstance(final, sequence) or (isinstance(final, np.ndarray) and final.dtype == object):
            return read_batch(codec, own(final), 1)
        return read_batch(codec, codec.join([own(part) for part in codec.split(final)]), 1)
    except (InputError, LookupError, TypeError):
        return None
