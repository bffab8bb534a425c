"""Variational information maximising exploration."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.core.arrays import Array, to_tensor
from explore.core.bonus import Bonus
from explore.core.options import Count, Real, Weight, Width, checked_options
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.models.bayesian import BayesianNetwork
from explore.models.chunks import in_chunks
from explore.models.fixed_encoder import FixedEncoder
from explore.models.moments import Moments
from explore.models.trainer import TRAINER_STATE, BatchSize, Epochs, Trainer
from explore.spaces.features import Features

_STEP, _LARGEST_GAIN, _MEDIANS_KEPT = 0.01, 1000.0, 10


class VIME(Bonus):
    """b = KL(belief after this transition ‖ before)/M, for a Bayesian model of s′ (Houthooft et al. 2016).

    M is the mean of the last 10 updates' median KL, so the bonus is 0 before the first update. Images
    and wide vectors go through a fixed random encoder first. Default beta: 0.0003.

    Args:
        hidden: the width of the model's hidden layer.
        samples: draws from the belief per transition.
        likelihood_std: the noise that the model assumes on standardised s′.
        learning_rate: Adam's.
        encoder: a module whose output is used as s. A frozen copy is kept.
        batch_size, epochs, buffer_size, pool_size: as for `Trainer`.
    """

    default_beta = 0.0003
    normalized = tensors = True
    stateful = (*TRAINER_STATE, "trainer.pool", "encode", "moments", "network", "noise", "medians")
    _linear_range, _reads_pixels = 10.0, True

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        hidden: Width = 32,
        samples: Annotated[Count, Field(le=10_000)] = 10,
        likelihood_std: Annotated[Real, Field(ge=1e-6)] = 1.0,
        learning_rate: Weight = 1e-2,
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 64,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        pool_size: Count = 100_000,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.hidden, self.samples = hidden, samples
        self.action_features = Features(self.actions, self.device, centred=True)
        with seeded_weights(self.seed, "vime"):
            self.encode = FixedEncoder(self.observations, self.device, encoder)
            inputs = self.encode.width + self.action_features.shapes[0][0]
            self.network = BayesianNetwork(inputs, hidden, self.encode.width, likelihood_std)
        self.trainer = Trainer(
            self, self.network, learning_rate, batch_size, epochs, buffer_size, pool_size=pool_size
        )

        self.moments = Moments((self.encode.width,), self.device)
        # All rows between two updates are scored with the same draws, so none depends on its batch.
        self.noise = self._draw_noise()
        self.medians: list[float] = []

    def reward(self, batch: Batch) -> Array:
        return self._normalised(in_chunks(self._gain, self._rows(batch))[0])

    def visit(self, batch: Batch) -> Array:
        rows = self._rows(batch)
        [gain] = in_chunks(self._gain, rows)
        self.trainer.buffer.add([*rows, gain])
        return self._normalised(gain)

    def update(self) -> dict[str, float]:
        if not self.trainer.buffer:
            return {}
        self._end_warm_up()
        *rows, gain = self.trainer.buffer.rows()
        first_update = not self.moments.count
        self.moments.add(rows[2])
        losses = self.trainer.fit(self.losses)
        self.noise = self._draw_noise()
        if first_update:  # those gains came from inputs that were not yet standardised
            [gain] = in_chunks(self._gain, rows)
        self.medians = [*self.medians, gain.median().item()][-_MEDIANS_KEPT:]
        return losses

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The evidence lower bound, negated, per transition in the pool."""
        nll = self.network.expected_nll(*self._example(rows), self._draw_noise(len(rows[0])))
        return {"vime_nll": nll.mean(), "vime_kl": self.network.kl_from_prior() / len(self.trainer.pool)}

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
        return [
            to_tensor(self.trainer.random.standard_normal(shape, np.float32), self.device) for shape in shapes
        ]
