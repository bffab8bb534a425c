"""The coin-flip network."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.core.arrays import Array, to_numpy, to_tensor
from explore.core.bonus import Bonus, Reads, since_format_5
from explore.core.options import Count, Share, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import SMALL_CONVS, Stem, in_chunks, mlp
from explore.networks.statistics import Moments
from explore.networks.training import POOL_STATE, BatchSize, Epochs, Trainer
from explore.spaces.features import fixed_features


class _Rows(NamedTuple):
    """The last columns of the trainer's rows. Those before them are the packed observation."""

    prior: torch.Tensor
    flips: torch.Tensor
    novelty: torch.Tensor
    draws: torch.Tensor


def _named(columns: Sequence[torch.Tensor]) -> _Rows:
    return _Rows(*columns[-len(_Rows._fields) :])


class CFN(Bonus):
    """b = √mean(f(s′)²) ≈ 1/√N(s′), with f fitted to d coin flips drawn at each visit (Lobel et al. 2023).

    The mean of N flips of ±1 has variance 1/N. f includes a frozen random prior, standardised, so that a state
    never seen gets about 1. Of an image it sees the newest frame at 42×42 in grey. Default beta: 0.01.

    Args:
        coins: d.
        hidden: the width of the hidden layers.
        prioritised: the share of a row's priority that is mean(f²), the rest being 1/(times drawn + 1).
        learning_rate: Adam's.
        encoder: a module whose output is used as s. A frozen copy is kept.
        batch_size, epochs, buffer_size, pool_size: as for `Trainer`.
    """

    default_beta = since_format_5(0.01, before=0.1)
    tensors = True
    stateful = (*POOL_STATE, "features", "network", "prior", "prior_moments")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        coins: Width = 20,
        hidden: Width = 128,
        prioritised: Share = 0.5,
        learning_rate: Weight = 1e-3,
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 4,
        buffer_size: Count = 32_768,
        pool_size: Count = 100_000,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=10.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.coins, self.hidden, self.prioritised = coins, hidden, prioritised
        self.features = fixed_features(self.observations, self.device, encoder, side=42, newest=True)
        with seeded_weights(self.seed, "cfn"):
            self.network = self._network(0.01)
            self.prior = self._network(1.0).requires_grad_(False)
        self.prior_moments = Moments((coins,), self.device)
        self.trainer = Trainer(self, self.network, learning_rate, batch_size, epochs, buffer_size, pool_size)

    def reward(self, batch: Batch) -> Array:
        return in_chunks(self._novelty_and_prior, self.features.pack(batch.next_obs))[0].sqrt()

    def visit(self, batch: Batch) -> Array:
        packed = self.features.pack(batch.next_obs)
        novelty, prior = in_chunks(self._novelty_and_prior, packed)
        heads = self.trainer.random.random(prior.shape) < 0.5
        flips = to_tensor(np.where(heads, 1, -1).astype(np.int8), self.device)
        self.trainer.buffer.add([*packed, *_Rows(prior, flips, novelty, draws=torch.zeros_like(novelty))])
        return novelty.sqrt()

    def update(self) -> dict[str, float]:
        return self.trainer.fit(self.losses, self._by_priority())

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        *packed, prior, flips, _, draws, places = rows
        outputs = self._outputs(self.features.unpack(packed), prior)
        pool = _named(self.trainer.pool.rows())
        pool.novelty[places] = outputs.detach().square().mean(dim=1)
        pool.draws[places] = draws + 1
        return {"cfn": nn.functional.mse_loss(outputs, flips.float())}

    def _by_priority(self) -> Iterator[list[torch.Tensor]]:
        """Minibatches from the pool, with each row's place in it."""
        trainer, rows = self.trainer, self.trainer.buffer.rows()
        self.prior_moments.add(_named(rows).prior)
        trainer.pool.add(rows)
        pool = _named(trainer.pool.rows())
        priority = to_numpy(self.prioritised * pool.novelty + (1 - self.prioritised) / (pool.draws + 1))
        priority = priority.astype(float) + 1e-12
        shape = trainer.steps_due, trainer.batch_size
        for places in trainer.random.choice(len(priority), shape, p=priority / priority.sum()):
            yield [*trainer.pool.take(places), to_tensor(places, self.device)]

    def _novelty_and_prior(self, packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inputs = self.features.unpack(packed)
        prior = self.prior(inputs)
        return [self._outputs(inputs, prior).square().mean(dim=1), prior]

    def _outputs(self, inputs: Sequence[torch.Tensor], prior: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.network(inputs) + self.prior_moments.standardise(prior)
        return outputs

    def _network(self, last_gain: float) -> nn.Module:
        stem = Stem(self.features.shapes, SMALL_CONVS)
        layers = mlp([stem.width, self.hidden, self.hidden, self.coins], last_gain=last_gain)
        return nn.Sequential(stem, layers).to(self.device)
