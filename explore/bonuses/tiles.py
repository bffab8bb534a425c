"""Counts of tiles over one or two entries of the observation at a time."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.keys import Episodes, holds_frames
from explore.bonuses.tilings import Tilings, pairs_before_format_4
from explore.core.arrays import Array, Tree, same_kind, to_numpy, to_tensor
from explore.core.bonus import Bonus, DeviceVisit, Reads
from explore.core.options import Count, Width
from explore.core.schedule import AUTO
from explore.core.state import State
from explore.core.transitions import Batch
from explore.kernels.tile_counts import count_moves, count_moves_on_device, visit_tiles, visit_tiles_on_device
from explore.spaces import Categories, Image, Leaf, Numbers
from explore.spaces.ranges import MeasuredNumbers

_SLOTS = 1 << 20


class Tiles(Bonus):
    """b = 1/min N(s′ᵢ, s′ⱼ) over pairs of entries, if any pair is new to the episode. Default beta: "auto".

    A state is as novel as its rarest pair of values, as in width-based planning (Rosa and Lipovetzky 2024).
    `update` chooses the pairs: it leaves out the entries that never change, and those that are noise. It also
    widens the bins that an entry has outgrown, or places near the start would hold most of the tiles.

    Args:
        bins: floats, and wide whole numbers that are not bytes, are cut into this many cells.
        side: an image is its newest frame in grey, shrunk to at most this many pixels each way.
    """

    default_beta = AUTO
    episodic = lifelong = has_fast_paths = True
    update_fits_a_model = False
    stateful = ("counts", "last_episodes", "episodes", "tilings")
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
        leaves = self.observations.leaves
        sizes = [_entries(leaf, side) for leaf in leaves]
        self._leaf_starts = np.cumsum(sizes)[:-1]
        self.tilings: Tilings | None = None
        self._fixed_pairs = None
        if self.observations.reads_values:
            spans = np.repeat([bins if self._is_binned(leaf) else 0 for leaf in leaves], sizes)
            self.tilings = Tilings(spans, np.repeat([isinstance(leaf, Categories) for leaf in leaves], sizes))
            self.last_episodes = self.last_episodes[:0].copy()
        else:
            self._fixed_pairs = pairs_before_format_4(sizes)

    def visit(self, batch: Batch) -> Array:
        self._to_host()
        opens, episodes = self.episodes.advance(batch)
        levels = np.concatenate(self._levels(batch.next_obs), axis=1, dtype=np.int64, casting="unsafe")
        if (tilings := self.tilings) is None:
            assert self._fixed_pairs is not None
            memory = np.zeros(batch.num_envs, np.int64), 0, self._fixed_pairs
        else:
            self._make_room(tilings, batch.num_envs)
            count_moves(tilings.moves, tilings.last, tilings.places(levels), batch.env, opens)
            memory = tilings.loads, _room(batch.num_envs), tilings.pairs
            tilings.count_sides(levels)
            levels = tilings.as_counted(levels)
        visits, new = visit_tiles(
            self.counts, self.last_episodes, *memory, levels, batch.env, episodes, opens
        )
        self.last_counts = visits - 1
        return np.asarray(new / visits)

    def update(self) -> dict[str, float]:
        if isinstance(self.counts, np.ndarray):
            self.sync_device()
        return {}

    def sync_device(self) -> None:
        if self.tilings is None:
            return
        self.tilings.choose()
        if self.range_warm_up is not None and self.range_warm_up.has_ranges:
            parts = np.split(self.tilings.take_outgrown(), self._leaf_starts, axis=1)
            for leaf, outgrown in zip(self.observations.leaves, parts, strict=True):
                if isinstance(leaf, MeasuredNumbers) and outgrown.any():
                    leaf.extend(outgrown)

    def device_part(self, device: torch.device) -> Bonus | None:
        return self if self.has_fast_paths and self.tilings is not None else None

    def visit_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> DeviceVisit:
        """The tables stay on the device until the host needs them."""
        tilings, device = self.tilings, valid.device
        assert tilings is not None
        if isinstance(self.counts, np.ndarray):
            self._make_room(tilings, batch.num_envs)
            self.counts, self.last_episodes = (
                to_tensor(np.pad(each, (0, 1)), device) for each in (self.counts, self.last_episodes)
            )
            tilings.move(lambda array: to_tensor(array, device))
        levels = torch.cat([part.long() for part in self._levels(batch.next_obs)], dim=1)
        opens, episodes = self.episodes.advance_on_device(batch, first, valid)
        count_moves_on_device(tilings.moves, tilings.last, tilings.places(levels), valid, opens)
        tilings.count_sides(levels, valid[:, None])
        memory = self.last_episodes, tilings.loads, _room(batch.num_envs), tilings.pairs
        visits, new = visit_tiles_on_device(
            self.counts, *memory, tilings.as_counted(levels), valid, episodes, opens
        )
        return DeviceVisit(new / visits, visits - 1)

    def state_dict(self) -> State:
        self._to_host()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._to_host()
        super().load_state_dict({"tilings": None, **state})

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"bins": self.bins, "side": self.side}

    def _make_room(self, tilings: Tilings, envs: int) -> None:
        if len(tilings.loads) != envs:
            self.last_episodes = np.zeros(envs * _room(envs), np.int32)
            tilings.loads, tilings.last = (
                np.zeros(envs, np.int64),
                np.zeros((envs, len(tilings.moves)), np.uint8),
            )

    def _to_host(self) -> None:
        if not isinstance(self.counts, np.ndarray) and self.tilings is not None:
            self.counts, self.last_episodes = to_numpy(self.counts)[:-1], to_numpy(self.last_episodes)[:-1]
            self.episodes.current = to_numpy(self.episodes.current)
            self.tilings.move(to_numpy)

    def _levels(self, obs: Tree) -> list[Any]:
        """Each entry as a whole number: [B, entries] for each leaf, in the kind of array that it came in."""
        pairs = zip(self.observations.leaves, self.observations.split(obs), strict=True)
        return [self._leaf_levels(*pair) for pair in pairs]

    def _leaf_levels(self, leaf: Leaf, values: Any) -> Any:
        if isinstance(leaf, Image):
            frames = leaf.frames(to_tensor(values), self.side, newest=True)
            grey_step = 32 if self.tilings is None else 16 if holds_frames(leaf) else 1
            return same_kind(frames.flatten(1), values) // grey_step
        rows = values.reshape(len(values), -1)
        cells = leaf.cells if isinstance(rows, np.ndarray) else leaf.tensor_cells
        return cells(rows, self.bins) if self._is_binned(leaf) else rows

    def _is_binned(self, leaf: Leaf) -> bool:
        if not isinstance(leaf, Numbers) or (leaf.dtype.itemsize == 1 and self.observations.reads_values):
            return False
        return leaf.dtype.kind == "f" or bool((leaf.high > leaf.low.astype(float) + 2 * self.bins).any())


def _room(envs: int) -> int:
    """Slots for each env's episode: 65,536, or fewer where that would take over 128 MB in all."""
    return 1 << min(max(25 - (envs - 1).bit_length(), 11), 16)


def _entries(leaf: Leaf, side: int) -> int:
    return math.prod(leaf.frame_shape(side, newest=True)) if isinstance(leaf, Image) else leaf.size
