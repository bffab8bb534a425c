"""Variational information maximising exploration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.arrays import Array, to_tensor
from explore.bonuses.fitted import ReplayedBonus
from explore.errors import integer, number
from explore.models.bayesian import BayesianNetwork
from explore.models.chunks import in_chunks
from explore.models.fixed_encoder import FixedEncoder
from explore.models.moments import Moments
from explore.models.networks import WIDEST_LAYER
from explore.seeding import seeded_weights
from explore.spaces.features import Features
from explore.transitions import Batch

_STEP, _LARGEST_GAIN, _MEDIANS_KEPT = 0.01, 1000.0, 10


class VIME(ReplayedBonus):
    """b = KL(belief after this transition ‖ before)/M, for a Bayesian model of s′ (Houthooft et al. 2016).

    M is the mean of the last 10 updates' median KL, so nothing is paid before the first update. Images
    and wide vectors go through a fixed random encoder first. Default beta: 0.0003.

    Args:
        hidden: the width of the model's hidden layer.
        samples: draws from the belief per transition.
        likelihood_std: the noise that the model assumes on standardised s′.
        learning_rate: Adam's.
        encoder: a module whose output is used as s. A frozen copy is kept.
    """

    default_beta = 0.0003
    normalize_by_default = False
    normalized = True
    stateful = ("encode", "moments", "network", "noise", "medians")
    _linear_range = 10.0

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        hidden: int = 32,
        samples: int = 10,
        likelihood_std: float = 1.0,
        learning_rate: float = 1e-2,
        batch_size: int = 64,
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, batch_size=batch_size, **common)
        self.hidden, self.samples = (
            integer("hidden", hidden, high=WIDEST_LAYER),
            integer("samples", samples, high=10_000),
        )
        self.action_features = Features(self.actions, self.device, centred=True)
        with seeded_weights(self.seed, "vime"):
            self.encode = FixedEncoder(self.observations, self.device, encoder)
            inputs = self.encode.width + self.action_features.shapes[0][0]
            spread = number("likelihood_std", likelihood_std, low=1e-6)
            self.network = BayesianNetwork(inputs, self.hidden, self.encode.width, spread).to(self.device)
        self.optimise(self.network, learning_rate)
        self.moments = Moments((self.encode.width,), self.device)
        # All rows between two updates are scored with the same draws, so none depends on its batch.
        self.noise = self._draw_noise()
        self.medians: list[float] = []

    def reward(self, batch: Batch) -> Array:
        return self._normalised(in_chunks(self._gain, self._rows(batch))[0])

    def visit(self, batch: Batch) -> Array:
        rows = self._rows(batch)
        [gain] = in_chunks(self._gain, rows)
        self.buffer.add([*rows, gain])
        return self._normalised(gain)

    def fit(self) -> dict[str, float]:
        [(*rows, gain)] = self.buffer.chunks(len(self.buffer))
        first_update = not self.moments.count
        self.moments.add(rows[2])
        losses = super().fit()
        self.noise = self._draw_noise()
        if first_update:  # those gains came from inputs that were not yet standardised
            [gain] = in_chunks(self._gain, rows)
        self.medians = [*self.medians, gain.median().item()][-_MEDIANS_KEPT:]
        return losses

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The evidence lower bound, negated, per transition in the pool."""
        nll = self.network.expected_nll(*self._example(rows), self._draw_noise(len(rows[0])))
        return {"vime_nll": nll.mean(), "vime_kl": self.network.kl_from_prior() / len(self.pool)}

    def _gain(self, rows: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [
            self.network.information_gain(*self._example(rows), self.noise, _STEP).clamp_(max=_LARGEST_GAIN)
        ]

    def _normalised(self, gain: torch.Tensor) -> torch.Tensor:
        return gain / max(float(np.mean(self.medians)), 1e-30) if self.medians else torch.zeros_like(gain)

    def _example(self, rows: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        state, action, successor = rows[:3]
        return torch.cat([self.moments.standardise(state), action], dim=1), self.moments.standardise(
            successor
        )

    def _rows(self, batch: Batch) -> list[torch.Tensor]:
        state, successor = self.encode.both(batch)
        return [state, *self.action_features(batch.action), successor]

    def _draw_noise(self, *rows: int) -> list[torch.Tensor]:
        shapes = [(*rows, self.samples, width) for width in (self.hidden, self.encode.width)]
        return [to_tensor(self.random.standard_normal(shape, np.float32), self.device) for shape in shapes]
