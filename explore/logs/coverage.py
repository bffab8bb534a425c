"""Where an agent has been: distinct observations, a heat map of a grid or a 2-D state, and a game's rooms."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.state import State, Stateful
from explore.kernels.count_table import hashes
from explore.logs.drawing import heat_map
from explore.logs.logger import Logger
from explore.spaces import Categories, Codec, Image, Leaf
from explore.steps.infos import reached

CELL, ROOM = "grid_cell", "room"
"""Keys of an env's info: a (row, column) to draw, and a number to count."""

_MAP_BINS, _LARGEST_SIDE = 40, 128
_WIDEST_RANGE = 1e6  # wider bounds mean "unknown"


class Coverage(Stateful):
    """Follows the `CELL` and `ROOM` in an env's info. With no `CELL`, it looks for one in the observation."""

    stateful = ("visits", "rooms")

    def __init__(self, codec: Codec, logger: Logger) -> None:
        self._codec, self._logger = codec, logger
        self._leaf = 0
        self._locate = None
        shape = (0, 0)
        for index, leaf in enumerate(codec.leaves):
            if self._locate is None and (found := _locator(leaf)) is not None:
                self._leaf, (self._locate, shape) = index, found
        self.visits = np.zeros(shape, np.int64)
        self.rooms: set[int] = set()
        self._distinct = DistinctObservations(codec.space)
        self._plane = False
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
        if self._logger.log_dir is None:
            return
        arrays = [to_numpy(array)[0, valid] for array in self._codec.split(next_obs)]
        self._distinct.add(arrays)
        self._fresh = True
        rooms, cells = (_whole_numbers(info, key, valid, shape) for key, shape in ((ROOM, ()), (CELL, (2,))))
        if rooms is not None:
            self.rooms.update(rooms.tolist())
            self._logger.set("coverage/rooms", len(self.rooms))
        if cells is None and self._locate is not None:
            cells = self._locate(arrays[self._leaf])
            self._plane = getattr(self._locate, "func", None) is _plane_cells
        if cells is None:
            self._locate = None  # it was no one-hot grid after all
        elif len(cells) and cells.min() >= 0 and cells.max() < _LARGEST_SIDE:
            missing = np.maximum(cells.max(axis=0) + 1 - self.visits.shape, 0)
            if missing.any():
                self.visits = np.pad(self.visits, [(0, rows) for rows in missing])
            np.add.at(self.visits, tuple(cells.T), 1)
            self._logger.set("coverage/cells", int(np.count_nonzero(self.visits)))

    def _pictures(self) -> dict[str, NumpyArray]:
        if not self.visits.any():
            return {}
        label = (
            functools.partial(_label_plane, self._codec.leaves[self._leaf]) if self._plane else _label_grid
        )
        title = f"visits, log scale, up to {self.visits.max():,}"
        return {"coverage/visits": heat_map(np.log1p(self.visits), title, label)}

    def _count(self) -> None:
        if self._fresh:
            self._logger.set("coverage/observations", self._distinct.count())
            self._fresh = False


def _label_grid(axes: Any) -> None:
    axes.set(xlabel="column", ylabel="row")
    axes.locator_params(integer=True, min_n_ticks=1)


def _label_plane(leaf: Leaf, axes: Any) -> None:
    """Two ranges that differ by more than eight times are taken to have different units, and drawn square."""
    bounded, low, high = _plane_bounds(leaf)
    axes.images[0].set_extent((low[0], high[0], low[1], high[1]))
    axes.set_aspect("equal" if bounded.all() and max(high - low) <= 8 * min(high - low) else "auto")
    for entry, axis in enumerate((axes.xaxis, axes.yaxis)):
        axis.set_label_text(f"obs{leaf.label}[{entry}]", parse_math=False)
        if not bounded[entry]:
            values = np.array([-10, -1, 0, 1, 10])
            axis.set_ticks(values / (1 + np.abs(values)), values)


def _plane_bounds(leaf: Leaf) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    low, high = leaf.low.astype(float), leaf.high.astype(float)
    bounded = (low < high) & (high / 2 - low / 2 <= _WIDEST_RANGE / 2)
    return bounded, np.where(bounded, low, -1), np.where(bounded, high, 1)


def _locator(leaf: Leaf) -> tuple[Callable[[NumpyArray], NumpyArray | None], tuple[int, int]] | None:
    """How to turn a batch of this leaf into cells [B, 2], and the size of the map; None if there is no way."""
    if isinstance(leaf, Categories) or leaf.dtype.kind in "iu":
        spans = leaf.high.astype(float) - leaf.low + 1
        if leaf.size == 2 and spans.max() <= _LARGEST_SIDE:
            return functools.partial(_grid_cells, leaf), (int(spans[0]), int(spans[1]))
    if leaf.size == 2:
        return functools.partial(_plane_cells, leaf), (_MAP_BINS, _MAP_BINS)
    if len(leaf.shape) == 2 and max(leaf.shape) <= _LARGEST_SIDE:
        return _lit_cells, (leaf.shape[0], leaf.shape[1])
    return None


def _grid_cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    return np.asarray(values.reshape(-1, 2).astype(int) - leaf.low, int)


def _plane_cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    """As in a plot: the first entry runs to the right, and the second upwards. Unbounded ones are squashed."""
    points, (bounded, low, high) = values.reshape(-1, 2).astype(float), _plane_bounds(leaf)
    shares = (np.where(bounded, points, points / (1 + np.abs(points))) - low) / (high - low)
    columns, heights = np.clip(shares * _MAP_BINS, 0, _MAP_BINS - 1).astype(int).T
    return np.stack([_MAP_BINS - 1 - heights, columns], axis=1)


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


_KEPT = 4096  # hashes, which gives an error of 1.6%
_SIDE, _GREY_STEP = 12, 32
_BINS, _MOST_ENTRIES = 16, 6
_PENDING_BYTES, _PENDING_STEPS = 1 << 20, 256


class DistinctObservations(Stateful):
    """Counts cells. A frame's is its newest at 12×12 in 8 greys, as in Ecoffet et al. 2021.

    Whole numbers are taken as they are, and floats in 16 bins. Past 6 floats nearly every step would be
    new, so they are first projected onto 6 fixed directions. The count is exact up to 4,096, and is then
    estimated from the smallest hashes (Bar-Yossef et al. 2002), so its memory is bounded.
    """

    stateful = ("smallest",)

    def __init__(self, space: Space[object]) -> None:
        self._leaves = Codec(space, warn=False).leaves
        self.smallest = np.zeros(0, np.int64)
        self._pending: list[list[NumpyArray]] = []
        self._bytes = 0

    def add(self, arrays: Sequence[NumpyArray]) -> None:
        """`arrays` are the leaves of a batch, and are not changed afterwards."""
        self._pending.append(list(arrays))
        self._bytes += sum(array.nbytes for array in arrays)
        if self._bytes >= _PENDING_BYTES or len(self._pending) >= _PENDING_STEPS:
            self.count()

    def state_dict(self) -> State:
        self.count()
        return super().state_dict()

    def count(self) -> float:
        batch = [np.concatenate(parts) for parts in zip(*self._pending, strict=True)]
        self._pending, self._bytes = [], 0
        if batch and len(batch[0]):
            keys = np.concatenate([_cells(*pair) for pair in zip(self._leaves, batch, strict=True)], axis=1)
            self.smallest = np.union1d(self.smallest, hashes(keys))[:_KEPT]
        return len(self.smallest) if len(self.smallest) < _KEPT else (_KEPT - 1) * 2.0**63 / self.smallest[-1]


def _cells(leaf: Leaf, values: NumpyArray) -> NumpyArray:
    """uint8 [B, n]."""
    if isinstance(leaf, Image):
        frames = to_numpy(leaf.frames(to_tensor(values), _SIDE, newest=True)).reshape(len(values), -1)
        # Shrinking a small grid would blur away the one cell that moves.
        return leaf.key_bytes(values, _BINS) if min(leaf.height, leaf.width) < 32 else frames // _GREY_STEP
    if leaf.dtype.kind != "f" or leaf.size <= _MOST_ENTRIES:
        return leaf.key_bytes(values, _BINS)
    levels = leaf.cells(values.reshape(len(values), -1), 1024) / 512 - 1
    stream = np.random.RandomState(0)  # the one whose draws NumPy never changes
    directions = stream.standard_normal((leaf.size, _MOST_ENTRIES))
    # Rows of flags, such as one-hot ones, are discrete already, and would all fall into one bin.
    flags = np.isin(values, (0, 1)).reshape(len(values), -1).all(axis=1, keepdims=True)
    scale = np.where(flags, 1000, _BINS / 4 / leaf.size**0.5)
    return np.floor(levels @ directions * scale).astype(np.int32).view(np.uint8)
