"""Variational information maximising exploration."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn
from torch.nn.functional import pad, softplus

from explore.bonuses.embedding import FixedEncoder
from explore.core.arrays import Array, to_tensor
from explore.core.bonus import Bonus, Reads
from explore.core.errors import limit_weights
from explore.core.options import Count, Real, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import in_chunks
from explore.networks.statistics import Moments
from explore.networks.training import POOL_STATE, BatchSize, Epochs, Trainer
from explore.spaces.features import Features

_STEP, _LARGEST_GAIN, _MEDIANS_KEPT = 0.01, 1000.0, 10


class _Rows(NamedTuple):
    """Encoded transitions. The trainer keeps each one's gain after these."""

    state: torch.Tensor
    action: torch.Tensor
    successor: torch.Tensor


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
    stateful = (*POOL_STATE, "encode", "moments", "network", "noise", "medians")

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
        reads = Reads(linear_range=10.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.hidden, self.samples = hidden, samples
        self.action_features = Features(self.actions, self.device, centred=True)
        with seeded_weights(self.seed, "vime"):
            self.encode = FixedEncoder(self.observations, self.device, encoder)
            inputs = self.encode.width + self.action_features.shapes[0][0]
            self.network = BayesianNetwork(inputs, hidden, self.encode.width, likelihood_std)
        self.trainer = Trainer(self, self.network, learning_rate, batch_size, epochs, buffer_size, pool_size)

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
        *rows, gain = self.trainer.buffer.rows()
        first_update = not self.moments.count
        self.moments.add(_Rows(*rows).successor)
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
        gain = self.network.information_gain(*self._example(rows), self.noise, _STEP)
        return [gain.clamp_(max=_LARGEST_GAIN)]

    def _normalised(self, gain: torch.Tensor) -> torch.Tensor:
        return gain / max(float(np.mean(self.medians)), 1e-30) if self.medians else torch.zeros_like(gain)

    def _example(self, rows: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        state, action, successor = _Rows(*rows[: len(_Rows._fields)])
        inputs = torch.cat([self.moments.standardise(state), action], dim=1)
        return inputs, self.moments.standardise(successor)

    def _rows(self, batch: Batch) -> _Rows:
        state, successor = self.encode.both(batch)
        [action] = self.action_features(batch.action)
        return _Rows(state, action, successor)

    def _draw_noise(self, *rows: int) -> list[torch.Tensor]:
        shapes = [(*rows, self.samples, width) for width in (self.hidden, self.encode.width)]
        return [
            to_tensor(self.trainer.random.standard_normal(shape, np.float32), self.device) for shape in shapes
        ]


PRIOR_STD = 0.5


class _Pass(NamedTuple):
    """One layer's forward pass, [B, samples, ...]. The first layer's inputs have one sample."""

    inputs: torch.Tensor
    deviation: torch.Tensor
    outputs: torch.Tensor


class BayesianLayer(nn.Module):
    """Weights w ~ N(μ, σ²), σ = softplus(ρ). The last row is the bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        spread = 1 / math.sqrt(inputs + 1)
        self.mu = nn.Parameter(spread * torch.randn(inputs + 1, outputs))
        self.rho = nn.Parameter(torch.full_like(self.mu, math.log(math.expm1(PRIOR_STD * spread))))

    def forward(self, inputs: torch.Tensor, noise: torch.Tensor) -> _Pass:
        """Samples the outputs, which are normal, in place of the weights (Kingma et al. 2015)."""
        inputs = pad(inputs, (0, 1), value=1.0)
        deviation = (inputs.square() @ softplus(self.rho).square()).sqrt()
        return _Pass(inputs, deviation, inputs @ self.mu + deviation * noise)

    def kl_from_prior(self) -> torch.Tensor:
        sigma = softplus(self.rho)
        by_weight = (sigma.square() + self.mu.square()) / (2 * PRIOR_STD**2) - (sigma / PRIOR_STD).log() - 0.5
        return by_weight.sum()

    def natural_gradient_norm(self, done: _Pass, noise: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
        """Σ g²/H for each row, given the gradient of its loss at this layer's outputs.

        H is the curvature of the KL: 1/σ² for μ, and 2·sigmoid(ρ)²/σ² for ρ. By the chain rule
        g_ρ = 2σ·sigmoid(ρ)·g_σ², so the two terms are σ²·g_μ² and 2σ⁴·(g_σ²)².
        """
        variance = softplus(self.rho).square()
        by_mean = _weighted_square(done.inputs, grad, variance)
        by_variance = _weighted_square(
            done.inputs.square(), grad * noise / (2 * done.deviation), variance.square()
        )
        return by_mean + 2 * by_variance


def _weighted_square(inputs: torch.Tensor, grad: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Σ weights·g² for each row, where g = Σ over samples of inputs ⊗ grad is that row's own gradient."""
    if inputs.shape[1] == 1:  # g has rank one, so it never needs forming
        return ((inputs[:, 0].square() @ weights) * grad.sum(dim=1).square()).sum(dim=1)
    return (inputs.mT @ grad).square_().flatten(1) @ weights.flatten()


class BayesianNetwork(nn.Module):
    """One hidden ReLU layer and a normal likelihood.

    `noise` is one standard normal [samples, outputs] per layer.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int, likelihood_std: float) -> None:
        super().__init__()
        limit_weights(2 * hidden * (inputs + outputs), "hidden")
        self.first, self.second = BayesianLayer(inputs, hidden), BayesianLayer(hidden, outputs)
        self.likelihood_std = likelihood_std

    def expected_nll(
        self, inputs: torch.Tensor, targets: torch.Tensor, noise: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """[B], less its constant."""
        errors = self._passes(inputs, noise)[1].outputs - targets[:, None]
        return errors.square().sum(dim=2).mean(dim=1) / (2 * self.likelihood_std**2)

    def kl_from_prior(self) -> torch.Tensor:
        return self.first.kl_from_prior() + self.second.kl_from_prior()

    @torch.no_grad()
    def information_gain(
        self, inputs: torch.Tensor, targets: torch.Tensor, noise: Sequence[torch.Tensor], step: float
    ) -> torch.Tensor:
        """[B]: KL(after ‖ before) ≈ ½·step²·Σ g²/H, for a move of −step·g/H on each `expected_nll`.

        Backpropagation is written out: autograd would sum the rows' gradients before they are squared.
        """
        first, second = self._passes(inputs, noise)
        second_grad = (second.outputs - targets[:, None]) / (self.likelihood_std**2 * second.outputs.shape[1])
        through_means = second_grad @ self.second.mu.T
        variance = softplus(self.second.rho).square()
        through_deviations = (second_grad * noise[1] / second.deviation) @ variance.T
        first_grad = (through_means + through_deviations * second.inputs)[..., :-1] * (first.outputs > 0)
        norms = self.first.natural_gradient_norm(first, noise[0], first_grad)
        return step**2 / 2 * (norms + self.second.natural_gradient_norm(second, noise[1], second_grad))

    def _passes(self, inputs: torch.Tensor, noise: Sequence[torch.Tensor]) -> tuple[_Pass, _Pass]:
        first = self.first(inputs[:, None], noise[0])
        return first, self.second(first.outputs.relu(), noise[1])
