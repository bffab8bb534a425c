"""How many distinct observations have been seen, by one fixed abstraction that no bonus has a say in."""

from collections.abc import Sequence

import numpy as np
from gymnasium import Space

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.state import State, Stateful
from explore.kernels.count_table import hashes
from explore.spaces import Codec, Image, Leaf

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
    directions = np.random.RandomState(0).standard_normal(
        (leaf.size, _MOST_ENTRIES)
    )  # a stream that never changes
    # Rows of flags, such as one-hot ones, are discrete already, and would all fall into one bin.
    flags = np.isin(values, (0, 1)).reshape(len(values), -1).all(axis=1, keepdims=True)
    scale = np.where(flags, 1000, _BINS / 4 / leaf.size**0.5)
    return np.floor(levels @ directions * scale).astype(np.int32).view(np.uint8)
