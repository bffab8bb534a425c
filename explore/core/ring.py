"""An append-only log that keeps its newest rows, and so can be saved in chunks."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, moved, to_tensor
from explore.core.errors import InputError

Chunk = tuple[int, torch.Tensor]
"""The number of a row, and the rows from there on."""

_CHUNK_BYTES = 1 << 26


class Ring:
    """Rows are numbered from 0 as they come. Those from `start` to `end` are held, i in slot i % capacity.

    Args:
        grows: take memory as it is needed. Otherwise `slots` is made at once, and views of it stay valid.
    """

    def __init__(
        self,
        capacity: int,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        grows: bool = False,
    ) -> None:
        self.capacity = capacity
        self.slots = torch.empty((0 if grows else capacity, *shape), dtype=dtype, device=device)
        self.start = self.end = 0

    def __len__(self) -> int:
        return self.end - self.start

    def append(self, rows: torch.Tensor) -> NumpyArray:
        """Returns the numbers that the rows got."""
        first = self.end
        count = rows.shape[0]
        self._reserve(min(first + count, self.capacity))
        rows = moved(rows, self.slots.device)
        done = max(0, count - self.capacity)
        while done < count:
            slot = (first + done) % self.capacity
            length = min(count - done, self.capacity - slot)
            self.slots[slot : slot + length] = rows[done : done + length]
            done += length
        self.end += count
        self.start = max(self.start, self.end - self.capacity)
        return np.arange(first, self.end)

    def take(self, numbers: NumpyArray) -> torch.Tensor:
        """Copies of rows, shaped as `numbers` is."""
        index = to_tensor(numbers.ravel() % self.capacity, self.slots.device)
        return self.slots.index_select(0, index).view(*numbers.shape, *self.slots.shape[1:])

    def chunks(self, since: int = 0) -> Iterator[Chunk]:
        """Host copies of the held rows from number `since` on, some tens of megabytes at a time."""
        length = max(1, _CHUNK_BYTES // max(1, self.slots[:1].nbytes))
        for first in range(max(since, self.start), self.end, length):
            yield first, self.take(np.arange(first, min(first + length, self.end))).cpu()

    def refill(self, start: int, chunks: Iterable[Chunk]) -> None:
        """Hold the rows of consecutive `chunks` from number `start` on, and nothing else."""
        self.start = self.end = start
        for first, rows in chunks:
            if first > self.end:
                raise InputError(f"The saved replay lacks its rows from {self.end:,} to {first:,}.")
            # Version 1 kept whole frames without their axis of colour.
            self.append(rows.reshape(len(rows), *self.slots.shape[1:])[self.end - first :])

    def _reserve(self, rows: int) -> None:
        if (held := self.slots.shape[0]) < rows:
            slots = self.slots.new_empty((min(max(rows, 2 * held), self.capacity), *self.slots.shape[1:]))
            slots[:held] = self.slots
            self.slots = slots


class RecordRing(Ring):
    """A ring on the host whose rows are NumPy records. Row i is `records[i % capacity]`."""

    def __init__(self, capacity: int, record: np.dtype[Any]) -> None:
        super().__init__(capacity, (record.itemsize,), torch.uint8, torch.device("cpu"))
        self.record = record

    @property
    def records(self) -> NumpyArray:
        return self.slots.numpy().view(self.record)[:, 0]

    def add(self, mask: NumpyArray, /, **fields: NumpyArray) -> NumpyArray:
        """Append the rows in `mask` of arrays that start with its shape. Returns their numbers."""
        records = np.zeros(mask.shape, self.record)
        for name, values in fields.items():
            records[name] = values
        return self.append(torch.from_numpy(records[mask].view(np.uint8).reshape(-1, self.record.itemsize)))
