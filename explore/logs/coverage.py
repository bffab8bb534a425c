"""Where an agent has been: a heat map of a grid or a 2-D state, and the rooms of a game."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from explore.arrays import NumpyArray, Tree, to_numpy
from explore.boundary.infos import reached
from explore.logs.curves import Curves
from explore.logs.drawing import enlarged, heat
from explore.spaces import Categories, Codec, Leaf
from explore.state import Stateful

CELL, ROOM = "grid_cell", "room"
"""Keys of an env's info: a (row, column) to draw, and a number to count."""

_BINS, _LARGEST_SIDE = 40, 128
_WIDEST_RANGE = 1e6  # wider bounds mean "unknown"


class Coverage(Stateful):
    """Follows the `CELL` and `ROOM` in an env's info. With no `CELL`, it looks for one in the observation."""

    stateful = ("visits", "rooms")

    def __init__(self, codec: Codec, curves: Curves) -> None:
        self._codec, self._curves = codec, curves
        self._leaf, self._locate, shape = 0, None, (0, 0)
        for index, leaf in enumerate(codec.leaves):
            if self._locate is None and (found := _locator(leaf)) is not None:
                self._leaf, (self._locate, shape) = index, found
        self.visits = np.zeros(shape, np.int64)
        self.rooms: set[int] = set()
        curves.painters.append(self._paint)

    def add(self, next_obs: Tree, valid: NumpyArray, info: Any) -> None:
        """Note a step of N envs: `next_obs` is [1, N, ...] and `valid` is [N]."""
        if self._curves.log_dir is None:
            return
        rooms, cells = (_whole_numbers(info, key, valid, shape) for key, shape in ((ROOM, ()), (CELL, (2,))))
        if rooms is not None:
            self.rooms.update(rooms.tolist())
            self._curves.set("coverage/rooms", len(self.rooms))
        if cells is None and self._locate is not None:
            cells = self._locate(to_numpy(self._codec.split(next_obs)[self._leaf])[0, valid])
        if cells is None:
            self._locate = None  # it was no one-hot grid after all
        elif len(cells) and cells.min() >= 0 and cells.max() < _LARGEST_SIDE:
            missing = np.maximum(cells.max(axis=0) + 1 - self.visits.shape, 0)
            if missing.any():
                self.visits = np.pad(self.visits, [(0, rows) for rows in missing])
            np.add.at(self.visits, tuple(cells.T), 1)
            self._curves.set("coverage/cells", int(np.count_nonzero(self.visits)))

    def _paint(self) -> dict[str, NumpyArray]:
        if not self.visits.any():
            return {}
        return {"coverage/visits": enlarged(heat(np.log1p(self.visits), blank=self.visits == 0), 400)}


def _locator(leaf: Leaf) -> tuple[Callable[[NumpyArray], NumpyArray | None], tuple[int, int]] | None:
    """How to turn a batch of this leaf into cells [B, 2], and the size of the map; None if there is no way."""
    if isinstance(leaf, Categories) or leaf.dtype.kind in "iu":
        spans = leaf.high.astype(float) - leaf.low + 1
        if leaf.size == 2 and spans.max() <= _LARGEST_SIDE:
            return functools.partial(_grid_cells, leaf), (int(spans[0]), int(spans[1]))
    if leaf.size == 2:
        return functools.partial(_plane_cells, leaf), (_BINS, _BINS)
    if len(leaf.shape) == 2 and max(leaf.shape) <= _LARGEST_SIDE:
        return _lit_cells, (leaf.shape[0], leaf.shape[1])
    return None


def _grid_cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    return np.asarray(values.reshape(-1, 2).astype(int) - leaf.low, int)


def _plane_cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    """As in a plot: the first entry runs to the right, and the second upwards. Unbounded ones are squashed."""
    points, low, high = values.reshape(-1, 2).astype(float), leaf.low.astype(float), leaf.high.astype(float)
    bounded = (low < high) & (high / 2 - low / 2 <= _WIDEST_RANGE / 2)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    shares = (np.where(bounded, points, points / (1 + np.abs(points))) - low) / (high - low)
    columns, heights = np.clip(shares * _BINS, 0, _BINS - 1).astype(int).T
    return np.stack([_BINS - 1 - heights, columns], axis=1)


def _lit_cells(grids: NumpyArray) -> NumpyArray | None:
    lit = np.flatnonzero(grids != 0)
    if len(lit) > len(grids):
        return None
    return np.stack(np.unravel_index(lit, grids.shape)[1:], axis=1)


def _whole_numbers(info: Any, key: str, valid: NumpyArray, shape: tuple[int, ...]) -> NumpyArray | None:
    """The key's values for the states just reached. None if the env gives none, or means something else by it."""
    values = reached(info, key, len(valid), shape)
    if values is None:
        return None
    whole = (np.isfinite(values) & (values == values.round())).reshape(len(valid), -1).all(axis=1)
    return values[valid & whole].astype(np.int64) if whole.any() else None
