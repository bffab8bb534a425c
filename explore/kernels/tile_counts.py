"""Visit counts of many small tilings, in hashed tables."""

import numpy as np
import torch
from torch import Tensor

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel
from explore.kernels.count_table_gpu import earlier_visits, shifted, signed


@kernel
def visit_tiles(
    counts: NumpyArray, last_episodes: NumpyArray, pairs: NumpyArray,
    levels: NumpyArray, envs: NumpyArray, episodes: NumpyArray,
) -> tuple[NumpyArray, NumpyArray]:  # fmt: skip
    """Visit the tiles of each row of `levels` in turn, one for every pair of entries.

    The two tables have the same length, a power of two. Returns each row's least count, this visit included,
    and whether any of its tiles is new to its episode.
    """
    least, new = np.full(len(levels), np.iinfo(np.int64).max), np.zeros(len(levels), np.bool_)
    last = np.uint64(len(counts) - 1)
    for row in range(len(levels)):
        for tiling in range(len(pairs)):
            first, second = levels[row, pairs[tiling, 0]], levels[row, pairs[tiling, 1]]
            tile = _mixed(_mixed(np.uint64(tiling << 32) ^ np.uint64(first)) ^ np.uint64(second))
            slot, own = tile & last, (tile + np.uint64(envs[row])) & last
            counts[slot] += 1
            least[row] = min(least[row], counts[slot])
            new[row] |= last_episodes[own] != episodes[row]
            last_episodes[own] = episodes[row]
    return least, new


@kernel
def _mixed(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return word ^ (word >> np.uint64(29))


def visit_tiles_on_device(
    counts: Tensor, last_episodes: Tensor, pairs: Tensor, levels: Tensor, valid: Tensor, episodes: Tensor
) -> tuple[Tensor, Tensor]:
    """`visit_tiles` for a row of each env, where sorting by slot takes the place of visiting in turn.

    The tables have one more slot at the end, which takes the rows not `valid`.
    """
    spare, valid = len(counts) - 1, valid[:, None]
    envs, tilings = (torch.arange(len(each), device=levels.device) for each in (levels, pairs))
    tiles = _mixed_tensor(_mixed_tensor(tilings << 32 ^ levels[:, pairs[:, 0]]) ^ levels[:, pairs[:, 1]])
    slots, own = ((each & spare - 1).where(valid, spare).flatten() for each in (tiles, tiles + envs[:, None]))

    ones = torch.ones_like(slots, dtype=counts.dtype)
    visits = counts[slots] + earlier_visits(slots, ones) + 1
    counts.index_add_(0, slots, ones)

    own, order = own.sort(stable=True)
    episodes = episodes.int()[order // len(pairs)]
    taken = own.diff(prepend=own[:1] - 1) == 0  # by an earlier row or tiling of this step
    before = torch.where(taken, episodes.roll(1), last_episodes[own])
    last_episodes.scatter_(0, own, episodes[torch.searchsorted(own, own, right=True) - 1])
    new = torch.empty_like(own, dtype=torch.bool).scatter_(0, order, before != episodes)
    return visits.view_as(tiles).amin(dim=1), new.view_as(tiles).any(dim=1)


def _mixed_tensor(word: Tensor) -> Tensor:
    word = (word ^ shifted(word, 32)) * signed(0x9E3779B97F4A7C15)
    return word ^ shifted(word, 29)
