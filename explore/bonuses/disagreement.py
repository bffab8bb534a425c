"""Exploration by the disagreement of an ensemble."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.embedding import FixedEncoder
from explore.core.arrays import Array, to_tensor
from explore.core.bonus import Bonus, Reads
from explore.core.errors import limit_weights
from explore.core.options import Count, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import in_chunks
from explore.networks.statistics import Moments
from explore.networks.training import TRAINER_STATE, BatchSize, Epochs, Trainer
from explore.spaces import Features


class Disagreement(Bonus):
    """b = the variance across forward models of their predictions from (s, a), averaged (Pathak et al. 2019).

    They predict fixed random features, standardised, and each weights the rows by its own bootstrap. On noise
    they all learn the mean, and agree. Default beta: 0.5, after normalising.

    Args:
        models: the size of the ensemble.
        hidden: the width of each model's hidden layer.
        learning_rate: Adam's.
        encoder: a module whose output is used as s. A frozen copy is kept.
        batch_size, epochs, buffer_size: as for `Trainer`.
    """

    default_beta = 0.5
    normalize_by_default = tensors = has_fast_paths = True
    stateful = (*TRAINER_STATE, "encode", "moments", "ensemble")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        models: Annotated[Count, Field(ge=2, le=1024)] = 5,
        hidden: Width = 128,
        learning_rate: Weight = 1e-3,
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=10.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.models, self.hidden = models, hidden
        self.action_features = Features(self.actions, self.device, centred=True)
        with seeded_weights(self.seed, "disagreement"):
            self.encode = FixedEncoder(self.observations, self.device, encoder)
            inputs = self.encode.width + self.action_features.shapes[0][0]
            self.ensemble = Ensemble(models, [inputs, hidden, self.encode.width])
        self.moments = Moments((self.encode.width,), self.device)
        self.trainer = Trainer(self, self.ensemble, learning_rate, batch_size, epochs, buffer_size)

    def reward(self, batch: Batch) -> Array:
        return self._variance(self.encode(batch.obs), *self.action_features(batch.action))

    def visit(self, batch: Batch) -> Array:
        (state, successor), [action] = self.encode.both(batch), self.action_features(batch.action)
        self.trainer.buffer.add([state, action, successor])
        return self._variance(state, action)

    def update(self) -> dict[str, float]:
        if self.trainer.buffer:
            *_, successors = self.trainer.buffer.rows()
            self.moments.add(successors)
        return self.trainer.fit(self.losses)

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        state, action, successor = rows
        errors = (self._predict(state, action) - self.moments.standardise(successor)).square().mean(dim=2)
        # Poisson(1) weights are a bootstrap sample that can be drawn row by row.
        weights = to_tensor(self.trainer.random.poisson(size=errors.shape).astype(np.float32), self.device)
        return {"disagreement_forward": (weights * errors).mean()}

    def _variance(self, state: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        def variance(chunk: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            predictions = self._predict(*chunk)
            return [(predictions - predictions.mean(dim=0)).square_().mean(dim=(0, 2))]

        return in_chunks(variance, [state, action])[0]

    def _predict(self, state: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        predictions: torch.Tensor = self.ensemble(torch.cat([self.moments.standardise(state), action], dim=1))
        return predictions


class Ensemble(nn.Module):
    """Several MLPs of one shape, run as batched products: [B, inputs] to [models, B, outputs]."""

    def __init__(self, models: int, widths: Sequence[int]) -> None:
        super().__init__()
        shapes = list(itertools.pairwise(widths))
        limit_weights(models * sum(inputs * outputs for inputs, outputs in shapes), "models or hidden")
        self.weights = nn.ParameterList(torch.randn(models, *shape) / shape[0] ** 0.5 for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(models, 1, outputs) for _, outputs in shapes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        activity = inputs.expand(len(self.weights[0]), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            activity = torch.baddbmm(bias, activity.relu() if depth else activity, weight)
        return activity
