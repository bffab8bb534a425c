"""A Bayesian regression network, and how much each example would teach it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import pad, softplus

from explore.core.errors import limit_weights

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
        return (
            (sigma.square() + self.mu.square()) / (2 * PRIOR_STD**2) - (sigma / PRIOR_STD).log() - 0.5
        ).sum()

    def natural_gradient_norm(self, done: _Pass, noise: torch.Tensor, slope: torch.Tensor) -> torch.Tensor:
        """Σ g²/H for each row, given the slope of its loss at this layer's outputs.

        H is the curvature of the KL: 1/σ² for μ, and 2·sigmoid(ρ)²/σ² for ρ. By the chain rule
        g_ρ = 2σ·sigmoid(ρ)·g_σ², so the two terms are σ²·g_μ² and 2σ⁴·(g_σ²)².
        """
        variance = softplus(self.rho).square()
        by_mean = _weighted_square(done.inputs, slope, variance)
        by_variance = _weighted_square(
            done.inputs.square(), slope * noise / (2 * done.deviation), variance.square()
        )
        return by_mean + 2 * by_variance


def _weighted_square(inputs: torch.Tensor, slope: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Σ weights·g² for each row, where g = Σ over samples of inputs ⊗ slope is that row's own gradient."""
    if inputs.shape[1] == 1:  # g has rank one, so it never needs forming
        return ((inputs[:, 0].square() @ weights) * slope.sum(dim=1).square()).sum(dim=1)
    return (inputs.mT @ slope).square_().flatten(1) @ weights.flatten()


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
        second_slope = (second.outputs - targets[:, None]) / (
            self.likelihood_std**2 * second.outputs.shape[1]
        )
        through_means = second_slope @ self.second.mu.T
        through_deviations = (second_slope * noise[1] / second.deviation) @ softplus(
            self.second.rho
        ).square().T
        first_slope = (through_means + through_deviations * second.inputs)[..., :-1] * (first.outputs > 0)
        norms = self.first.natural_gradient_norm(first, noise[0], first_slope)
        return step**2 / 2 * (norms + self.second.natural_gradient_norm(second, noise[1], second_slope))

    def _passes(self, inputs: torch.Tensor, noise: Sequence[torch.Tensor]) -> tuple[_Pass, _Pass]:
        first = self.first(inputs[:, None], noise[0])
        return first, self.second(first.outputs.relu(), noise[1])
