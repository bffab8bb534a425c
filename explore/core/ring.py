"""An append-only log that keeps its newest rows, and so can be saved in chunks."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from explore.core.arrays import NumpyArray, moved, to_tensor

Chunk = tuple[int, torch.Tensor]
"""The number of a row, and the rows from there on."""

_CHUNK_BYTES = 1 << 26


class Ring:
    """Rows are numbered from 0 as they come. Those from `start` to `end` are held, i in slot i % capacity."""

    def __init__(
        self, capacity: int, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.capacity = capacity
        self.slots = torch.empty((capacity, *shape), dtype=dtype, device=device)
        self.start = self.end = 0

    def append(self, rows: torch.Tensor) -> NumpyArray:
        """Returns the numbers that the rows got."""
        first = self.end
        for part in rows.split(self.capacity):
            slot = self.end % self.capacity
            fits = min(len(part), self.capacity - slot)
            part = moved(part, self.slots.device)
            self.slots[slot : slot + fits] = part[:fits]
            if fits < len(part):
                self.slots[: len(part) - fits] = part[fits:]
            self.end += len(part)
        self.start = max(self.start, self.end - self.capacity)
        return np.arange(first, self.end)

    def take(self, numbers: NumpyArray) -> torch.Tensor:
        """Copies of rows, shaped as `numbers` is."""
        index = to_tensor(numbers.ravel() % self.capacity, self.slots.device)
        return self.slots.index_select(0, index).view(*numbers.shape, *self.slots.shape[1:])

    def chunks(self, since: int = 0) -> Iterator[Chunk]:
        """Host copies of the held rows from number `since` on, some tens of megabytes at a time."""
        length = max(1, _CHUNK_BYTES // max(1, self.slots[0].nbytes))
        for first in range(max(since, self.start), self.end, length):
            yield first, self.take(np.arange(first, min(first + length, self.end))).cpu()

    def refill(self, start: int, chunks: Iterable[Chunk]) -> None:
        """Hold the rows of consecutive `chunks` from number `start` on, and nothing else."""
        self.start = self.end = start
        for first, rows in chunks:
            # Version 1 kept whole frames without their axis of colour.
            self.append(rows.reshape(len(rows), *self.slots.shape[1:])[self.end - first :])
