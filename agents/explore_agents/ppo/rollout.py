"""The steps that PPO collects between updates."""

from typing import Any

import numpy as np
import torch

from explore.core.arrays import Array, Tree, map_tree


class Rollout:
    """Named columns of up to `length` steps, [T, N, ...]. Memory is taken once and then reused."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._columns: dict[str, Tree] = {}
        self.steps = 0

    def add(self, **rows: Tree) -> None:
        """Copy in one step: for each column an array [N, ...], or a dict or tuple of them."""
        if not self._columns:
            self._columns = map_tree(self._allocate, rows)
        for name, row in rows.items():
            if isinstance(row, np.ndarray):
                self._columns[name][self.steps] = row
            else:
                map_tree(self._write, self._columns[name], row)
        self.steps += 1

    def clear(self) -> None:
        self.steps = 0

    def __getitem__(self, name: str) -> Any:
        return map_tree(lambda column: column[: self.steps], self._columns[name])

    def _allocate(self, row: Array) -> Array:
        shape = (self._length, *row.shape)
        return row.new_empty(shape) if isinstance(row, torch.Tensor) else np.empty(shape, row.dtype)

    def _write(self, column: Any, row: Array) -> None:
        column[self.steps] = row
