"""Counts of tiles over one or two entries of the observation at a time."""

import itertools
import math
from typing import Annotated, Any

import numpy as np
from gymnasium import Space
from pydantic import Field

from explore.core.arrays import Array, NumpyArray, Tree, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.core.options import Count, Width, checked_options
from explore.core.schedule import AUTO
from explore.core.transitions import Batch
from explore.kernels.tile_counts import visit_tiles
from explore.models.episodes import Episodes
from explore.spaces import Image, Leaf, Numbers

_MOST_PAIRED = 32  # entries
_SLOTS = 1 << 20
_GREY_STEP = 32


class Tiles(Bonus):
    """b = 1/min N(s′ᵢ, s′ⱼ) over pairs of entries, if any pair is new to the episode. Default beta: "auto".

    A state is as novel as its rarest pair of values, as in width-based planning (Rosa and Lipovetzky 2024). Noise
    makes ever new states but only so many pairs, so its bonus soon fades. Past 32 entries, only those of small
    arrays are paired, and the others are counted singly.

    Args:
        bins: floats, and whole numbers of a wider range than twice this, are cut into this many cells.
        side: an image is its newest frame, in 8 greys, shrunk to at most this many pixels each way.
    """

    default_beta = AUTO
    episodic = lifelong = True
    stateful = ("counts", "last_episodes", "episodes")
    _linear_range = 1.0
    _reads_pixels = True

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        bins: Annotated[Count, Field(ge=2, le=4096)] = 16,
        side: Width = 42,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.bins, self.side = bins, side
        self.episodes = Episodes()
        self.counts, self.last_episodes = np.zeros((2, _SLOTS), np.int32)
        self._pairs = _pairs(
            [
                math.prod(leaf.frame_shape(side, newest=True)) if isinstance(leaf, Image) else leaf.size
                for leaf in self.observations.leaves
            ]
        )

    def visit(self, batch: Batch) -> Array:
        episodes = self.episodes.advance(batch)[1].astype(np.int32)
        levels = self._levels(batch.next_obs)
        visits, new = visit_tiles(self.counts, self.last_episodes, self._pairs, levels, batch.env, episodes)
        self.last_counts = visits - 1
        return np.asarray(new / visits)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"bins": self.bins, "side": self.side}

    def _levels(self, obs: Tree) -> NumpyArray:
        """Each entry as a whole number, [B, entries]."""
        pairs = zip(self.observations.leaves, self.observations.split(obs), strict=True)
        return np.concatenate(
            [self._leaf_levels(*pair) for pair in pairs], axis=1, dtype=np.int64, casting="unsafe"
        )

    def _leaf_levels(self, leaf: Leaf, values: Any) -> NumpyArray:
        if isinstance(leaf, Image):
            return to_numpy(leaf.frames(to_tensor(values), self.side, newest=True).flatten(1)) // _GREY_STEP
        rows: NumpyArray = values.reshape(len(values), -1)
        wide = isinstance(leaf, Numbers) and (leaf.high > leaf.low.astype(float) + 2 * self.bins).any()
        return leaf.cells(rows, self.bins) if wide or leaf.dtype.kind == "f" else rows


def _pairs(sizes: list[int]) -> NumpyArray:
    """[tilings, 2], for arrays of these sizes. An entry that is counted singly is paired with itself."""
    arrays = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    small = [entry for array in arrays if len(array) <= _MOST_PAIRED for entry in array]
    groups = (
        [small] if len(small) <= _MOST_PAIRED else [array for array in arrays if len(array) <= _MOST_PAIRED]
    )
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    singles = set(range(sum(sizes))).difference(*pairs)
    return np.array([*pairs, *((entry, entry) for entry in sorted(singles))], np.int64)
