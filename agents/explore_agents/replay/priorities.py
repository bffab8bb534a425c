"""Drawing replay's slots in proportion to their priorities (Schaul et al. 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.state import State, Stateful
from explore.kernels.compiler import kernel


class Priorities(Stateful):
    """A sum tree: node i is the sum of nodes 2i and 2i + 1, and slot s is node `size` + s. All start at 0."""

    BYTES_PER_SLOT = 8

    def __init__(self, size: int) -> None:
        self._size = size
        self._tree = np.zeros(2 * size, np.float32)

    @property
    def total(self) -> float:
        return float(self._tree[1])

    def __getitem__(self, slots: NumpyArray) -> NumpyArray:
        return np.asarray(self._tree[self._size + slots])

    def __setitem__(self, slots: NumpyArray, priorities: NumpyArray | float) -> None:
        _assign(self._tree, self._size + slots, np.full(slots.shape, priorities, np.float32))

    def draw(self, count: int, rng: np.random.Generator) -> NumpyArray:
        """`count` slots, with replacement. `total` must be above 0."""
        return _descend(self._tree, rng.random(count) * self.total) - self._size

    def state_dict(self) -> State:
        return {"priorities": torch.from_numpy(np.trim_zeros(self._tree[self._size :], "b").copy())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state["priorities"].numpy()[: self._size]
        self._tree[:] = 0
        self[np.arange(len(saved))] = saved


@kernel
def _assign(tree: NumpyArray, nodes: NumpyArray, values: NumpyArray) -> None:
    for node, value in zip(nodes, values):  # noqa: B905 (numba's zip has no strict)
        if tree[node] != value:
            tree[node] = value
            while node > 1:
                node //= 2
                tree[node] = tree[2 * node] + tree[2 * node + 1]  # summed afresh, so no error builds up


@kernel
def _descend(tree: NumpyArray, positions: NumpyArray) -> NumpyArray:
    nodes = np.empty(len(positions), np.int64)
    for row, position in enumerate(positions):
        node = 1
        while 2 * node < len(tree):
            node *= 2
            if position >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to an empty slot
                position -= tree[node]
                node += 1
        nodes[row] = node
    return nodes
