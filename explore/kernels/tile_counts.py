"""Visit counts of many small tilings, in hashed tables."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel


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
