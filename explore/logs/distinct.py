"""How many distinct observations an agent has met, in cells that are the same whatever its bonus."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.state import State, Stateful, snapshot
from explore.kernels.count_table import hashes
from explore.spaces import Codec, Image, Leaf, Numbers
from explore.spaces.images import SMALLEST_FRAME

_KEPT = 4096  # hashes, which gives an error of 1.6%
_SIDE, _GREY_STEP = 12, 32
_BINS, _MOST_ENTRIES = 16, 6
_PENDING_BYTES, _PENDING_STEPS = 1 << 20, 256
_FIRST_JUDGED, _MEASURED = 256, 1024  # rows
_WIDEST = 1e6  # wider bounds mean "unknown"


class Scale(Stateful):
    """Each entry's bounds, if the first values keep to them and span a bin of them. Otherwise those values' range."""

    stateful = ("range", "trusted", "moving")

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self._bounds = np.stack([leaf.low, leaf.high]).astype(float).clip(-1e300, 1e300)
        span = np.ptp(self._bounds, axis=0)
        self.trusted = (span > 0) & (span <= _WIDEST)
        self.range = np.where(self.trusted, self._bounds, [[-1], [1]])
        self.moving = leaf.size

    def measure(self, values: NumpyArray) -> None:
        rows = values.reshape(len(values), -1).astype(float)
        seen, span = np.stack([rows.min(axis=0), rows.max(axis=0)]), np.ptp(self._bounds, axis=0)
        moved = np.ptp(seen, axis=0)
        self.moving = max(int(np.count_nonzero(moved)), 1)
        is_inside = (abs(seen - self._bounds.mean(axis=0)) <= 0.55 * span).all(axis=0)
        # A few values fill no bounds, and nor does an entry at rest.
        is_too_soon = (span <= _WIDEST) & (len(rows) < _FIRST_JUDGED) | (span <= _BINS) & (moved == 0)
        self.trusted = (span > 0) & is_inside & (is_too_soon | (moved >= span / _BINS))
        self.range = np.where(self.trusted, self._bounds, seen + np.outer([-1, 1], moved == 0))

    def shares(self, values: NumpyArray, reach: float) -> NumpyArray:
        """[B, size], from 0 to 1 within bounds. A measured entry's go on as a logarithm, and are 1 at sinh(`reach`)."""
        shares = (values.reshape(len(values), -1) - self.range[0]) / (self.range[1] - self.range[0])
        measured = (1 + np.arcsinh(2 * shares - 1) / reach) / 2
        return np.asarray(np.where(self.trusted, shares.clip(0, 1 - 1e-9), measured))


class DistinctObservations(Stateful):
    """Counts cells. A frame's is its newest at 12×12 in 8 greys, as in Ecoffet et al. 2021.

    Whole numbers are taken as they are, and floats in 16 bins of their `Scale`. Past 6 floats nearly every step
    would be new, so they are first projected onto 6 fixed directions. The count is exact up to 4,096, and is then
    estimated from the smallest hashes (Bar-Yossef et al. 2002), so its memory is bounded.
    """

    stateful = ("smallest", "scales", "opening")

    def __init__(self, space: Space[object]) -> None:
        self._leaves = Codec(space, warn=False).leaves
        self.scales = {
            index: Scale(leaf)
            for index, leaf in enumerate(self._leaves)
            if not isinstance(leaf, Image) and (leaf.dtype.kind == "f" or leaf.size == 2)
        }
        self.smallest = np.zeros(0, np.int64)
        self.opening: list[list[NumpyArray]] | None = [] if self.scales else None
        """The first batches, while the scales are measured on them."""
        self._pending: list[list[NumpyArray]] = []
        self._latest: Sequence[NumpyArray] = ()
        self._bytes = 0

    def add(self, arrays: Sequence[NumpyArray]) -> list[NumpyArray] | None:
        """`arrays` are the leaves of a batch, and are not changed afterwards. If the scales move, returns all rows."""
        for leaf, before, after in zip(self._leaves, self._latest, arrays, strict=False):
            if isinstance(leaf, Image) and leaf.is_stack is None and (before[0] != after[0]).any():
                leaf.judge_planes(before[0], after[0])
        self._latest = arrays
        self._pending.append(list(arrays))
        self._bytes += sum(array.nbytes for array in arrays)
        rescaled = None if self.opening is None else self._measure(self.opening, list(arrays))
        if self._bytes >= _PENDING_BYTES or len(self._pending) >= _PENDING_STEPS:
            self.count()
        return rescaled

    def state_dict(self) -> State:
        self.count()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state from before format 4 has no scales. It goes on with its bounds, and from 0 where it has none."""
        unmeasured = {"scales": {index: snapshot(Scale(each.leaf)) for index, each in self.scales.items()}}
        super().load_state_dict({"opening": None, **unmeasured, **state})

    def count(self) -> float:
        batch = _joined(self._pending)
        self._pending, self._bytes = [], 0
        if batch and len(batch[0]):
            keys = np.concatenate([self._cells(*pair) for pair in enumerate(batch)], axis=1)
            self.smallest = np.union1d(self.smallest, hashes(keys))[:_KEPT]
        return len(self.smallest) if len(self.smallest) < _KEPT else (_KEPT - 1) * 2.0**63 / self.smallest[-1]

    def _measure(self, opening: list[list[NumpyArray]], arrays: list[NumpyArray]) -> list[NumpyArray] | None:
        """Whenever the rows have doubled, all are counted again."""
        before = sum(len(batch[0]) for batch in opening)
        opening.append(arrays)
        if (rows := before + len(arrays[0])).bit_length() == before.bit_length():
            return None
        joined = _joined(opening)
        for index, scale in self.scales.items():
            scale.measure(joined[index])
        self.smallest, self._pending = self.smallest[:0], [joined]
        is_over = rows >= _MEASURED or sum(array.nbytes for array in joined) > 16 * _PENDING_BYTES
        self.opening = None if is_over else [joined]
        return joined

    def _cells(self, index: int, values: NumpyArray) -> NumpyArray:
        """uint8 [B, n]."""
        leaf = self._leaves[index]
        # Shrinking a small grid would blur away the one cell that moves.
        if isinstance(leaf, Image) and min(leaf.height, leaf.width) >= SMALLEST_FRAME:
            return to_numpy(leaf.frames(to_tensor(values), _SIDE, newest=True).flatten(1)) // _GREY_STEP
        if not (isinstance(leaf, Numbers) and leaf.dtype.kind == "f"):
            return leaf.key_bytes(values, _BINS)
        shares = self.scales[index].shares(values, reach=2)
        if leaf.size <= _MOST_ENTRIES:
            return np.asarray(np.floor(shares * _BINS), np.int32).view(np.uint8)
        stream = np.random.RandomState(0)  # the one whose draws NumPy never changes
        directions = stream.standard_normal((leaf.size, _MOST_ENTRIES))
        # Rows of flags, such as one-hot ones, are discrete already, and would all fall into one bin.
        flags = np.isin(values, (0, 1)).reshape(len(values), -1).all(axis=1, keepdims=True)
        scale = np.where(flags, 1000, _BINS / 4 / self.scales[index].moving ** 0.5)
        projected = (np.floor(shares * 1024) / 512 - 1) @ directions
        return np.asarray(np.floor(projected * scale), np.int32).view(np.uint8)


def _joined(batches: list[list[NumpyArray]]) -> list[NumpyArray]:
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
