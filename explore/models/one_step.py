"""A learned model of one step, which can be sampled."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from explore.core.arrays import to_tensor
from explore.models.networks import mlp

_LEAST_NOISE = 0.02


def gumbel_choice(logits: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """One draw from each row's softmax, one-hot."""
    noise = to_tensor(random.gumbel(size=logits.shape).astype(np.float32), logits.device)
    return torch.zeros_like(logits).scatter_(1, (logits + noise).argmax(dim=1, keepdim=True), 1.0)


class OneStepModel(nn.Module):
    """P(s′ | s, a), for states made of one-hot blocks and then plain numbers.

    A block gets a softmax. A number gets a normal about its old value plus a learned change. Its noise has
    a floor, or the model's own small errors would tell every action apart.
    """

    def __init__(self, blocks: Sequence[int], numbers: int, actions: int, hidden: int) -> None:
        super().__init__()
        self._sizes, width = [*blocks, numbers], sum(blocks) + numbers
        self.layers = mlp([width + actions, hidden, hidden, width], last_gain=0.1)
        self.log_noise = nn.Parameter(torch.full((numbers,), -2.0))

    def loss(self, state: torch.Tensor, action: torch.Tensor, successor: torch.Tensor) -> torch.Tensor:
        """The negative log-likelihood, less its constant."""
        logits, mean, noise = self._predict(state, action)
        *blocks, numbers = successor.split(self._sizes, dim=1)
        loss = (((numbers - mean) / noise).square() / 2 + noise.log()).sum(dim=1).mean()
        return sum((nn.functional.cross_entropy(*pair) for pair in zip(logits, blocks, strict=True)), loss)

    def sample(self, state: torch.Tensor, action: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        logits, mean, noise = self._predict(state, action)
        numbers = mean + noise * to_tensor(random.standard_normal(mean.shape, np.float32), mean.device)
        return torch.cat([*(gumbel_choice(block, random) for block in logits), numbers], dim=1)

    def _predict(
        self, state: torch.Tensor, action: torch.Tensor
    ) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]:
        *logits, change = self.layers(torch.cat([state, action], dim=1)).split(self._sizes, dim=1)
        return logits, state.split(self._sizes, dim=1)[-1] + change, _LEAST_NOISE + self.log_noise.exp()
