"""Where an agent has been: distinct observations, a heat map of a grid or a 2-D state, and a game's rooms."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray, Tree, all_true, to_numpy
from explore.core.state import State, Stateful
from explore.logs.distinct import DistinctObservations, Scale
from explore.logs.drawing import heat_map
from explore.logs.logger import Logger
from explore.spaces import Codec, Leaf
from explore.steps.infos import reached

CELL, ROOM = "grid_cell", "room"
"""Keys of an env's info: a (row, column) to draw, and a number to count."""

_MAP_BINS, _LARGEST_SIDE = 40, 128
_MAP_REACH = 5.0  # asinh of the half-ranges that an axis spans, where the bounds are no guide


class Coverage(Stateful):
    """Follows the `CELL` and `ROOM` in an env's info. With no `CELL`, it looks for one in the observation."""

    stateful = ("visits", "rooms")

    def __init__(self, codec: Codec, logger: Logger) -> None:
        self._codec, self._logger = codec, logger
        self._distinct = DistinctObservations(codec.space)
        maps = [(index, shape) for index, leaf in enumerate(codec.leaves) if (shape := _map_shape(leaf))]
        self._leaf: int | None = maps[0][0] if maps else None
        self.visits = np.zeros(maps[0][1] if maps else (0, 0), np.int64)
        self.rooms: set[int] = set()
        self._axes: Scale | None = None
        self._fresh = False
        logger.before_writing.append(self._count)
        logger.image_callbacks.append(self._pictures)

    def state_dict(self) -> State:
        return super().state_dict() | {"distinct": self._distinct.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if "distinct" in state:  # format 1 has none
            self._distinct.load_state_dict(state["distinct"])

    def add(self, next_obs: Tree, valid: NumpyArray, info: Any) -> None:
        """Note a step of N envs: `next_obs` is [1, N, ...] and `valid` is [N]."""
        if self._logger.log_dir is None or not valid.any():
            return
        arrays = [to_numpy(array)[0, valid] for array in self._codec.split(next_obs)]
        # An entry that `keys` leaves out may hold anything.
        arrays = [
            each
            if each.dtype.kind != "f" or all_true(finite := np.isfinite(each))
            else np.where(finite, each, 0)
            for each in arrays
        ]
        rescaled = self._distinct.add(arrays)
        self._fresh = True
        rooms, cells = (_whole_numbers(info, key, valid, shape) for key, shape in ((ROOM, ()), (CELL, (2,))))
        if rooms is not None:
            self.rooms.update(rooms.tolist())
            self._logger.set("coverage/rooms", len(self.rooms))
        if cells is None and self._leaf is not None:
            cells = self._locate(self._leaf, arrays[self._leaf], rescaled)
        if cells is None:
            self._leaf = None  # it was no one-hot grid after all
        elif len(cells) and cells.min() >= 0 and cells.max() < _LARGEST_SIDE:
            missing = np.maximum(cells.max(axis=0) + 1 - self.visits.shape, 0)
            if missing.any():
                self.visits = np.pad(self.visits, [(0, rows) for rows in missing])
            np.add.at(self.visits, tuple(cells.T), 1)
            self._logger.set("coverage/cells", int(np.count_nonzero(self.visits)))

    def _locate(self, index: int, values: NumpyArray, rescaled: list[NumpyArray] | None) -> NumpyArray | None:
        """The cells, [B, 2]. In a plane, as in a plot, the first entry runs to the right, and the second upwards."""
        leaf = self._codec.leaves[index]
        if leaf.size != 2:
            return _lit_cells(values)
        if _is_small_grid(leaf):
            return _grid_cells(leaf, values)
        if rescaled is not None:
            self.visits[:] = 0
            values = rescaled[index]
        self._axes = self._distinct.scales[index]
        columns, heights = (
            (self._axes.shares(values, _MAP_REACH) * _MAP_BINS).clip(0, _MAP_BINS - 1).astype(int).T
        )
        return np.stack([_MAP_BINS - 1 - heights, columns], axis=1)

    def _pictures(self) -> dict[str, NumpyArray]:
        if not self.visits.any():
            return {}
        label = _label_grid if self._axes is None else functools.partial(_label_plane, self._axes)
        title = f"visits, log scale, up to {self.visits.max():,}"
        return {"coverage/visits": heat_map(np.log1p(self.visits), title, label)}

    def _count(self) -> None:
        if self._fresh:
            self._logger.set("coverage/observations", self._distinct.count())
            self._fresh = False


def _label_grid(axes: Any) -> None:
    axes.set(xlabel="column", ylabel="row")
    axes.locator_params(integer=True, min_n_ticks=1)


def _label_plane(scale: Scale, axes: Any) -> None:
    """Two ranges that differ by more than eight times are taken to have different units, and drawn square."""
    low, high = scale.range
    axes.images[0].set_extent((low[0], high[0], low[1], high[1]))
    axes.set_aspect("equal" if scale.trusted.all() and max(high - low) <= 8 * min(high - low) else "auto")
    for entry, axis in enumerate((axes.xaxis, axes.yaxis)):
        axis.set_label_text(f"obs{scale.leaf.label}[{entry}]", parse_math=False)
        if not scale.trusted[entry]:
            places = np.linspace(-0.8, 0.8, 5)
            centre, radius = (low[entry] + high[entry]) / 2, (high[entry] - low[entry]) / 2
            values = centre + radius * np.sinh(places * _MAP_REACH)
            axis.set_ticks(centre + radius * places, [f"{value:.4g}" for value in values])


def _is_small_grid(leaf: Leaf) -> bool:
    return leaf.dtype.kind in "iu" and (leaf.high.astype(float) - leaf.low).max() < _LARGEST_SIDE


def _map_shape(leaf: Leaf) -> tuple[int, ...]:
    """Empty for a leaf that has no map."""
    if leaf.size == 2:
        return (
            tuple(map(int, leaf.high.astype(float) - leaf.low + 1))
            if _is_small_grid(leaf)
            else (_MAP_BINS, _MAP_BINS)
        )
    return leaf.shape if len(leaf.shape) == 2 and max(leaf.shape) <= _LARGEST_SIDE else ()


def _grid_cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    return np.asarray(values.reshape(-1, 2).astype(int) - leaf.low, int)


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
