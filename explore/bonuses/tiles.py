"""Counts of tiles over one or two entries of the observation at a time."""

import itertools
import math
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.keys import Episodes
from explore.core.arrays import Array, Constants, NumpyArray, Tree, same_kind, to_numpy, to_tensor
from explore.core.bonus import Bonus, DeviceVisit, Reads
from explore.core.options import Count, Width
from explore.core.schedule import AUTO
from explore.core.state import State
from explore.core.transitions import Batch
from explore.kernels.tile_counts import visit_tiles, visit_tiles_on_device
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
    episodic = lifelong = has_fast_paths = True
    stateful = ("counts", "last_episodes", "episodes")
    counts: Any
    last_episodes: Any

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        bins: Annotated[Count, Field(ge=2, le=4096)] = 16,
        side: Width = 42,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.bins, self.side = bins, side
        self.episodes = Episodes()
        self.counts, self.last_episodes = np.zeros((2, _SLOTS), np.int32)
        self._pairs = _pairs([_entries(leaf, side) for leaf in self.observations.leaves])
        self._uploaded_pairs = Constants(self._pairs)

    def visit(self, batch: Batch) -> Array:
        self._to_host()
        episodes = self.episodes.advance(batch)[1].astype(np.int32)
        levels = np.concatenate(self._levels(batch.next_obs), axis=1, dtype=np.int64, casting="unsafe")
        visits, new = visit_tiles(self.counts, self.last_episodes, self._pairs, levels, batch.env, episodes)
        self.last_counts = visits - 1
        return np.asarray(new / visits)

    def device_part(self, device: torch.device) -> Bonus | None:
        return self if self.has_fast_paths and self.observations.reading > 1 else None

    def visit_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> DeviceVisit:
        """The tables stay on the device until the host needs them."""
        if isinstance(self.counts, np.ndarray):
            tables = np.pad([self.counts, self.last_episodes], [(0, 0), (0, 1)])
            self.counts, self.last_episodes = to_tensor(tables, valid.device)
        levels = torch.cat([part.long() for part in self._levels(batch.next_obs)], dim=1)
        [pairs] = self._uploaded_pairs.on(valid.device)
        episodes = self.episodes.advance_on_device(batch, first, valid)
        visits, new = visit_tiles_on_device(self.counts, self.last_episodes, pairs, levels, valid, episodes)
        return DeviceVisit(new / visits, visits - 1)

    def state_dict(self) -> State:
        self._to_host()
        return super().state_dict()

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"bins": self.bins, "side": self.side}

    def _to_host(self) -> None:
        if not isinstance(self.counts, np.ndarray):
            self.counts, self.last_episodes = to_numpy(self.counts)[:-1], to_numpy(self.last_episodes)[:-1]
            self.episodes.current = to_numpy(self.episodes.current)

    def _levels(self, obs: Tree) -> list[Any]:
        """Each entry as a whole number: [B, entries] for each leaf, in the kind of array that it came in."""
        pairs = zip(self.observations.leaves, self.observations.split(obs), strict=True)
        return [self._leaf_levels(*pair) for pair in pairs]

    def _leaf_levels(self, leaf: Leaf, values: Any) -> Any:
        if isinstance(leaf, Image):
            frames = leaf.frames(to_tensor(values), self.side, newest=True)
            return same_kind(frames.flatten(1), values) // _GREY_STEP
        rows = values.reshape(len(values), -1)
        wide = isinstance(leaf, Numbers) and (leaf.high > leaf.low.astype(float) + 2 * self.bins).any()
        cells = leaf.cells if isinstance(rows, np.ndarray) else leaf.tensor_cells
        return cells(rows, self.bins) if wide or leaf.dtype.kind == "f" else rows


def _entries(leaf: Leaf, side: int) -> int:
    return math.prod(leaf.frame_shape(side, newest=True)) if isinstance(leaf, Image) else leaf.size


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
