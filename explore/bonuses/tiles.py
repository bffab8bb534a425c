"""Counts of tiles over one or two entries of the observation at a time."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.keys import Episodes, holds_frames
from explore.core.arrays import Array, NumpyArray, Tree, same_kind, to_numpy, to_tensor
from explore.core.bonus import Bonus, DeviceVisit, Reads
from explore.core.options import Count, Width
from explore.core.schedule import AUTO
from explore.core.state import State, Stateful
from explore.core.transitions import Batch
from explore.kernels.tile_counts import count_moves, count_moves_on_device, visit_tiles, visit_tiles_on_device
from explore.spaces import Categories, Image, Leaf, Numbers

_SLOTS = 1 << 20
_MOST_PAIRS = 1024
_PLACES = 16
_FEWEST_MOVES, _FEWEST_OUTCOMES, _NOISY_SHARE = 16, 7, 0.25


class Tiles(Bonus):
    """b = 1/min N(s′ᵢ, s′ⱼ) over pairs of entries, if any pair is new to the episode. Default beta: "auto".

    A state is as novel as its rarest pair of values, as in width-based planning (Rosa and Lipovetzky 2024).
    `update` chooses the pairs: it leaves out the entries that never change, and those that are noise.

    Args:
        bins: floats, and wide whole numbers that are not bytes, are cut into this many cells.
        side: an image is its newest frame in grey, shrunk to at most this many pixels each way.
    """

    default_beta = AUTO
    episodic = lifelong = has_fast_paths = True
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
        self.tilings: Tilings | None = None
        self._fixed_pairs = None
        if self.observations.reads_values:
            spans = np.repeat([bins if self._is_binned(leaf) else 0 for leaf in leaves], sizes)
            self.tilings = Tilings(spans, np.repeat([isinstance(leaf, Categories) for leaf in leaves], sizes))
            self.last_episodes = self.last_episodes[:0].copy()
        else:
            self._fixed_pairs = _pairs_before_format_4(sizes)

    def visit(self, batch: Batch) -> Array:
        self._to_host()
        opens, episodes = self.episodes.advance(batch)
        levels = np.concatenate(self._levels(batch.next_obs), axis=1, dtype=np.int64, casting="unsafe")
        if (tilings := self.tilings) is None:
            memory = np.zeros(batch.num_envs, np.int64), 0, self._fixed_pairs
        else:
            self._make_room(tilings, batch.num_envs)
            count_moves(tilings.moves, tilings.last, tilings.places(levels), batch.env, opens)
            memory, levels = (
                (tilings.loads, _room(batch.num_envs), tilings.pairs),
                tilings.without_noise(levels),
            )
        visits, new = visit_tiles(
            self.counts, self.last_episodes, *memory, levels, batch.env, episodes, opens
        )
        self.last_counts = visits - 1
        return np.asarray(new / visits)

    def update(self) -> dict[str, float]:
        if self.tilings is not None:
            self.tilings.update()
        return {}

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
        memory = self.last_episodes, tilings.loads, _room(batch.num_envs), tilings.pairs
        visits, new = visit_tiles_on_device(
            self.counts, *memory, tilings.without_noise(levels), valid, episodes, opens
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

    def _make_room(self, tilings: "Tilings", envs: int) -> None:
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


class Tilings(Stateful):
    """Chooses which entries are paired, from how each has moved between 16 places.

    An entry is noise if a quarter of its moves are from places whose next could be any of 7 or more.

    Args:
        bins: of each entry, or 0 for one that is taken as it is.
        categories: which entries have values in no order, so that any jump may be a step.
    """

    stateful = ("moves", "last", "loads", "pairs", "divisors", "updates")

    def __init__(self, bins: NumpyArray, categories: NumpyArray) -> None:
        self._spans, self._categories = np.where(bins > 0, bins, 256), categories
        self._widths: Any = np.where(bins > 0, bins, _PLACES)
        self.moves: Any = np.zeros((len(bins), _PLACES, _PLACES), np.int32)
        self.last: Any = np.zeros((0, len(bins)), np.uint8)
        self.loads: Any = np.zeros(0, np.int64)
        self.pairs: Any = _pairs(np.ones(len(bins), bool))
        self.divisors: Any = np.ones(len(bins), np.int64)
        self.updates = 0

    def places(self, levels: Any) -> Any:
        scaled = levels * _PLACES // self._widths
        return (scaled + scaled // _PLACES) % _PLACES

    def without_noise(self, levels: Any) -> Any:
        """Noise gets one cell for its whole range. It is still seen if it goes far outside."""
        return (levels + self.divisors // 4) // self.divisors

    def update(self) -> None:
        self.updates += 1
        if self.updates > 8 and self.updates % 8:  # choosing waits for a GPU, and the choice soon settles
            return
        moves = to_numpy(self.moves).astype(float)
        departures = moves.sum(axis=2)
        repeats = (moves * (moves - 1)).sum(axis=2)  # pairs of moves from a place that had the same outcome
        at_random = (departures >= _FEWEST_MOVES) & (
            _FEWEST_OUTCOMES * repeats < departures * (departures - 1)
        )
        total = departures.sum(axis=1)
        noisy = ((departures * at_random).sum(axis=1) > _NOISY_SHARE * total) & ~self._categories
        noisy &= ((total > 0) & ~noisy).any()  # or nothing would be left to see
        self.pairs = same_kind(_pairs((total > 0) & ~noisy), self.moves)
        self.divisors = same_kind(np.where(noisy, 2 * self._spans, 1), self.moves)

    def move(self, to: Callable[[Any], Any]) -> None:
        for name in ("moves", "last", "loads", "pairs", "divisors", "_widths"):
            setattr(self, name, to(getattr(self, name)))


def _room(envs: int) -> int:
    """Slots for each env's episode: 65,536, or fewer where that would take over 128 MB in all."""
    return 1 << min(max(25 - (envs - 1).bit_length(), 11), 16)


def _entries(leaf: Leaf, side: int) -> int:
    return math.prod(leaf.frame_shape(side, newest=True)) if isinstance(leaf, Image) else leaf.size


def _pairs(paired: NumpyArray) -> NumpyArray:
    """[tilings, 3]: two entries, and a number that stays theirs. The entries not `paired` are counted singly.

    Each is paired with as many of the next as make about 1,024 pairs, which up to 45 entries is all.
    """
    entries = np.flatnonzero(paired)
    reach = min(max(_MOST_PAIRS // max(len(entries), 1), 1), len(entries) // 2)
    ring = [np.stack([entries, np.roll(entries, -step)], axis=1) for step in range(1, reach + 1)]
    singles = np.flatnonzero(~paired | (reach == 0)).repeat(2).reshape(-1, 2)
    pairs = np.unique(np.sort(np.concatenate([*ring, singles]), axis=1), axis=0)
    return np.column_stack([pairs, pairs[:, 0] * len(paired) + pairs[:, 1]])


def _pairs_before_format_4(sizes: list[int]) -> NumpyArray:
    """For arrays of these sizes. Only those of up to 32 entries were paired."""
    arrays = [array for array in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]) if len(array) <= 32]
    small = list(itertools.chain(*arrays))
    pairs = [
        pair
        for group in ([small] if len(small) <= 32 else arrays)
        for pair in itertools.combinations(group, 2)
    ]
    pairs += [(entry, entry) for entry in sorted(set(range(sum(sizes))).difference(*pairs))]
    return np.column_stack([pairs, np.arange(len(pairs))]).astype(np.int64)
