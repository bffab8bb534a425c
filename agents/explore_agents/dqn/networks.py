"""The Q-network."""

from collections.abc import Sequence

import torch
from torch import nn

from explore.models.linear import Output
from explore.models.networks import orthogonal
from explore_agents.dqn.maths import duel
from explore_agents.dqn.settings import DQNSettings
from explore_agents.networks.encoders import Encoder, relu


class QNetwork(nn.Module):
    def __init__(self, shapes: Sequence[tuple[int, ...]], actions: int, settings: DQNSettings) -> None:
        super().__init__()
        self.duelling = settings.duelling
        self.body = Encoder(shapes, settings, relu, settings.layer_norm)
        # Small initial values, so that a bonus of 0.01 is not lost among them.
        self.head = orthogonal(Output(self.body.width, actions + self.duelling), gain=0.01)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """The value of each action, [B, K]."""
        outputs: torch.Tensor = self.head(self.body(inputs))
        return duel(outputs[:, :1], outputs[:, 1:]) if self.duelling else outputs
