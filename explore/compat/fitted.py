"""The base classes of release 0.1's learned bonuses, for subclasses that users wrote. Ours own a `Trainer`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch
from gymnasium import Space
from torch import nn

from explore.bonuses.registry import BONUSES
from explore.core.bonus import Bonus
from explore.core.errors import integer, number
from explore.core.seeding import generator
from explore.core.state import Saved
from explore.models.adam import Adam
from explore.models.buffer import RowBuffer
from explore.models.precision import computing_in


class FittedBonus(Bonus, ABC):
    """A bonus whose `visit` adds rows to `self.buffer`, and whose `update` descends `losses` on them.

    Args:
        batch_size: rows per optimiser step.
        epochs: passes over the kept rows per update.
        buffer_size: the most rows kept between updates; the oldest are dropped.
    """

    tensors = True
    dtype = torch.float32
    normalize_by_default = True
    stateful: ClassVar[Saved] = ("buffer", "random", "optimiser")
    _linear_range = math.inf  # for those that go on to standardise
    _reads_pixels = True

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        batch_size: int = 256,
        epochs: int = 1,
        buffer_size: int = 32_768,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.batch_size, self.epochs = (
            integer("batch_size", batch_size),
            integer("epochs", epochs, high=10_000),
        )
        self.buffer = RowBuffer(integer("buffer_size", buffer_size), self.device)
        self.random = generator(self.seed, "minibatches")

    @abstractmethod
    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The named terms whose sum is descended, for a minibatch of kept rows."""

    def optimise(self, module: nn.Module, learning_rate: float) -> None:
        """Subclasses call this once, with what `update` is to train."""
        self.learning_rate = number("learning_rate", learning_rate, low=0)
        self.optimiser = Adam(module.parameters(), self.learning_rate)

    def computing(self) -> AbstractContextManager[Any]:
        """Run networks inside this."""
        return computing_in(self.dtype, self.device, cache=False)

    def update(self) -> dict[str, float]:
        if not len(self.buffer):
            return {}
        self._end_warm_up()
        losses = self.fit()
        self.buffer.clear()
        return losses

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.epochs):
            yield from self.buffer.shuffled(self.batch_size, self.random)

    def fit(self) -> dict[str, float]:
        history = []
        for rows in self.minibatches():
            with self.computing():
                losses = self.losses(rows)
            terms = torch.stack(list(losses.values()))
            self.optimiser.descend(terms.sum())
            history.append(terms.detach())
        return dict(zip(losses, torch.stack(history).mean(dim=0).tolist(), strict=True))


class ReplayedBonus(FittedBonus):
    """Fits on a pool of past rows as well as the new ones, drawing as many as are new.

    Args:
        pool_size: the most rows in the pool; the oldest are dropped.
    """

    stateful: ClassVar[Saved] = ("pool",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        pool_size: int = 100_000,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        integer(
            "batch_size", self.batch_size, high=1_000_000
        )  # a draw has this many rows, however few are kept
        self.pool = RowBuffer(integer("pool_size", pool_size), self.device)

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        for rows in self.buffer.chunks(len(self.buffer)):
            self.pool.add(rows)
        for _ in range(self.epochs * math.ceil(len(self.buffer) / self.batch_size)):
            yield self.pool.sample(self.batch_size, self.random)


for _name in ("disagreement", "e3b", "icm", "ngu", "ride", "rnd"):
    FittedBonus.register(BONUSES[_name])
for _name in ("ae-hash", "cfn", "empowerment", "vime"):
    ReplayedBonus.register(BONUSES[_name])
