"""Fitting a bonus's networks on the rows that it has seen."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

from explore.core.bonus import Bonus
from explore.core.options import Count
from explore.core.seeding import generator
from explore.models.adam import Adam
from explore.models.buffer import RowBuffer
from explore.models.precision import computing_in, resolve_precision

Rows = Sequence[torch.Tensor]
Losses = Callable[[Rows], dict[str, torch.Tensor]]
"""From a minibatch to the named terms whose sum is descended."""

BatchSize = Annotated[Count, Field(le=1_000_000)]
Epochs = Annotated[Count, Field(le=10_000)]

TRAINER_STATE = ("trainer.buffer", "trainer.random", "trainer.optimiser")
"""For the `stateful` of a bonus that keeps one as `self.trainer`. With a pool, add "trainer.pool"."""


class Trainer:
    """A bonus adds rows to `buffer` as it visits steps, and calls `fit` when it is updated.

    Args:
        batch_size: rows per optimiser step.
        epochs: passes over the new rows per update.
        buffer_size: the most rows kept between updates; the oldest are dropped.
        pool_size: if set, minibatches are drawn from this many past rows, and not from the new ones alone.
        precision: "bf16" runs hidden layers in bfloat16.
    """

    _gives_tensors = False

    def __init__(
        self,
        bonus: Bonus,
        module: nn.Module,
        learning_rate: float,
        batch_size: int = 256,
        epochs: int = 1,
        buffer_size: int = 32_768,
        *,
        pool_size: int = 0,
        precision: str = "fp32",
    ) -> None:
        self.batch_size, self.epochs, self.device = batch_size, epochs, bonus.device
        self.dtype = resolve_precision(precision, self.device)
        self.buffer, self.pool = RowBuffer(buffer_size, self.device), RowBuffer(pool_size, self.device)
        self.random = generator(bonus.seed, "minibatches")
        self.optimiser = Adam(module.to(self.device).parameters(), learning_rate)

    def computing(self) -> AbstractContextManager[Any]:
        """Run networks inside this."""
        return computing_in(self.dtype, self.device, cache=False)

    def new_rows(self) -> list[list[torch.Tensor]]:
        """Views of the rows since the last `fit`, a minibatch at a time."""
        return list(self.buffer.chunks(self.batch_size))

    @property
    def steps_due(self) -> int:
        return self.epochs * math.ceil(len(self.buffer) / self.batch_size)

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        if self.pool.capacity:
            self.pool.add(self.buffer.rows())
            yield from (self.pool.sample(self.batch_size, self.random) for _ in range(self.steps_due))
        else:
            for _ in range(self.epochs):
                yield from self.buffer.shuffled(self.batch_size, self.random)

    def fit(self, losses: Losses, minibatches: Iterable[Rows] | None = None) -> dict[str, float]:
        """Descend `losses`, and empty the buffer. Returns the mean of each term."""
        if not self.buffer:
            return {}
        history = []
        for rows in self.minibatches() if minibatches is None else minibatches:
            with self.computing():
                terms = losses(rows)
            values = torch.stack(list(terms.values()))
            self.optimiser.descend(values.sum())
            history.append(values.detach())
        self.buffer.clear()
        means = torch.stack(history).mean(dim=0)
        return dict(zip(terms, means if self._gives_tensors else means.tolist(), strict=True))

    @contextmanager
    def losses_as_tensors(self) -> Iterator[None]:
        """Inside this, `fit` leaves its means where they are, so the host does not wait for a GPU."""
        self._gives_tensors = True
        try:
            yield
        finally:
            self._gives_tensors = False
