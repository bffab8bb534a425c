"""The rows that a bonus keeps for its next update."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, to_tensor
from explore.core.state import Stateful

# torch can neither select from nor unpickle its wider unsigned types.
_KEPT_AS = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.float64}


def split_evenly(rows: NumpyArray, most: int) -> list[NumpyArray]:
    return np.array_split(rows, -(-len(rows) // most))


class RowBuffer(Stateful):
    """Copies of the newest `capacity` rows of several tensors. Memory is taken as it is needed."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity, self._device = capacity, device
        self._columns: list[torch.Tensor] = []
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, tensors: Sequence[torch.Tensor]) -> None:
        rows = len(tensors[0])
        self._reserve(min(self._added + rows, self.capacity), tensors)
        done = max(0, rows - self.capacity)
        while done < rows:
            start = (self._added + done) % self.capacity
            length = min(rows - done, self.capacity - start)
            for column, tensor in zip(self._columns, tensors, strict=True):
                column[start : start + length] = tensor[done : done + length]
            done += length
        self._added += rows

    def clear(self) -> None:
        self._added = 0

    def rows(self) -> list[torch.Tensor]:
        """A view of each column. Writing to it changes the buffer."""
        return [column[: len(self)] for column in self._columns]

    def chunks(self, size: int) -> Iterator[list[torch.Tensor]]:
        """The same, `size` rows at a time."""
        for start in range(0, len(self), size):
            yield [column[start : min(start + size, len(self))] for column in self._columns]

    def shuffled(self, size: int, random: np.random.Generator) -> Iterator[list[torch.Tensor]]:
        """Every row once, in minibatches of nearly equal length, at most `size`."""
        for rows in split_evenly(random.permutation(len(self)), size):
            yield self.take(rows)

    def sample(self, size: int, random: np.random.Generator) -> list[torch.Tensor]:
        return self.take(random.integers(len(self), size=size))

    def state_dict(self) -> dict[str, Any]:
        columns = [column[: len(self)].to("cpu", copy=True) for column in self._columns if len(self)]
        return {"columns": columns, "added": self._added}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        columns = [column.to(self._device, copy=True) for column in state["columns"]]
        if columns and len(columns[0]) != min(state["added"], self.capacity):
            raise ValueError(f"it was saved with another buffer size than {self.capacity}")
        self._columns, self._added = columns, state["added"]

    def take(self, rows: Any) -> list[torch.Tensor]:
        index = to_tensor(rows, self._device)
        return [column.index_select(0, index) for column in self._columns]

    def _reserve(self, rows: int, tensors: Sequence[torch.Tensor]) -> None:
        if self._columns and len(self._columns[0]) >= rows:
            return
        length = min(max(rows, 2 * len(self)), self.capacity)
        columns = [
            tensor.new_empty((length, *tensor.shape[1:]), dtype=_KEPT_AS.get(tensor.dtype))
            for tensor in tensors
        ]
        for column, old in zip(columns, self._columns, strict=False):
            column[: len(self)] = old[: len(self)]
        self._columns = columns
