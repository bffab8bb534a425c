"""The coin-flip network."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.arrays import Array, to_numpy, to_tensor
from explore.bonuses.fitted import ReplayedBonus
from explore.errors import integer, number
from explore.models.chunks import in_chunks
from explore.models.moments import Moments
from explore.models.networks import SMALL_CONVS, WIDEST_LAYER, Stem, mlp
from explore.seeding import seeded_weights
from explore.spaces.features import fixed_features
from explore.transitions import Batch


class CFN(ReplayedBonus):
    """b = √mean(f(s′)²) ≈ 1/√N(s′), with f fitted to d coin flips drawn at each visit (Lobel et al. 2023).

    The mean of N flips of ±1 has variance 1/N. f includes a frozen random prior, standardised, so that a state
    never seen is paid about 1. Of an image it sees the newest frame at 42×42 in grey. Default beta: 0.1.

    Args:
        coins: d.
        hidden: the width of the hidden layers.
        prioritised: the share of a row's priority that is mean(f²), the rest being 1/(times drawn + 1).
        learning_rate: Adam's.
        encoder: a module whose output is used as s. A frozen copy is kept.
    """

    default_beta = 0.1
    normalize_by_default = False
    stateful = ("features", "network", "prior", "prior_moments")
    _linear_range = 10.0

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        coins: int = 20,
        hidden: int = 128,
        prioritised: float = 0.5,
        learning_rate: float = 1e-3,
        epochs: int = 4,
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, epochs=epochs, **common)
        self.coins, self.hidden = (
            integer("coins", coins, high=WIDEST_LAYER),
            integer("hidden", hidden, high=WIDEST_LAYER),
        )
        self.prioritised = number("prioritised", prioritised, 0, 1)
        self.features = fixed_features(self.observations, self.device, encoder, side=42, newest=True)
        with seeded_weights(self.seed, "cfn"):
            self.network, self.prior = self._network(0.01), self._network(1.0).requires_grad_(False)
        self.prior_moments = Moments((self.coins,), self.device)
        self.optimise(self.network, learning_rate)

    def reward(self, batch: Batch) -> Array:
        return in_chunks(self._novelty_and_prior, self.features.pack(batch.next_obs))[0].sqrt()

    def visit(self, batch: Batch) -> Array:
        packed = self.features.pack(batch.next_obs)
        novelty, prior = in_chunks(self._novelty_and_prior, packed)
        flips = to_tensor(np.where(self.random.random(prior.shape) < 0.5, 1, -1).astype(np.int8), self.device)
        self.buffer.add([*packed, prior, flips, novelty, torch.zeros_like(novelty)])
        return novelty.sqrt()

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        """Rows are drawn by priority, and come with their places in the pool."""
        [rows] = self.buffer.chunks(len(self.buffer))
        self.prior_moments.add(rows[-4])
        self.pool.add(rows)
        [(*_, novelty, draws)] = self.pool.chunks(len(self.pool))
        priority = (
            to_numpy(self.prioritised * novelty + (1 - self.prioritised) / (draws + 1)).astype(float) + 1e-12
        )
        count = self.epochs * math.ceil(len(self.buffer) / self.batch_size)
        for places in self.random.choice(
            len(priority), (count, self.batch_size), p=priority / priority.sum()
        ):
            yield [*self.pool.take(places), to_tensor(places, self.device)]

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        *packed, prior, flips, _, draws, places = rows
        outputs = self._outputs(self.features.unpack(packed), prior)
        [(*_, all_novelty, all_draws)] = self.pool.chunks(len(self.pool))
        all_novelty[places], all_draws[places] = outputs.detach().square().mean(dim=1), draws + 1
        return {"cfn": nn.functional.mse_loss(outputs, flips.float())}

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
