"""A step usually starts where the env's previous step ended, so a network need see that state only once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel

Packed = Sequence[torch.Tensor]


def shared_starts(obs: Packed, next_obs: Packed, env: NumpyArray) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows of `obs` that are new, and each row's place among all of `next_obs` followed by those.

    Rows are on the CPU, and in order of time within each env.
    """
    rows, by_env = len(env), np.argsort(env, kind="stable")
    previous = np.full(rows, -1)
    previous[by_env[1:]] = by_env[:-1]
    for starts, ends in zip(obs, next_obs, strict=True):
        _drop_unequal(previous, _bytes(starts), _bytes(ends))
    new = np.flatnonzero(previous < 0)
    previous[new] = rows + np.arange(len(new))
    return torch.from_numpy(new), torch.from_numpy(previous)


def at_starts(
    function: Callable[[Packed], torch.Tensor],
    obs: Packed,
    next_obs: Packed,
    env: NumpyArray,
    at_ends: torch.Tensor,
) -> torch.Tensor:
    """`function(obs)`, given `at_ends = function(next_obs)`. Looking for equal states would make a GPU wait."""
    if not at_ends.is_cpu:
        return function(obs)
    new, place = shared_starts(obs, next_obs, env)
    return torch.cat([at_ends, function([starts[new] for starts in obs])])[place]


def _bytes(tensor: torch.Tensor) -> NumpyArray:
    return np.ascontiguousarray(tensor.numpy()).reshape(len(tensor), -1).view(np.uint8)


@kernel
def _drop_unequal(previous: NumpyArray, starts: NumpyArray, ends: NumpyArray) -> None:
    for row in range(len(previous)):
        if previous[row] >= 0:
            start, end, difference = starts[row], ends[previous[row]], np.uint8(0)
            for index in range(len(start)):
                difference |= start[index] ^ end[index]
            if difference:
                previous[row] = -1
