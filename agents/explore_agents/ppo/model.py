"""The actor and the two-headed critic."""

from collections.abc import Sequence

import torch
from torch import nn

from explore.models.networks import orthogonal
from explore_agents.networks import Body, NetworkSettings, relu
from explore_agents.ppo.policies import Policy

TASK, BONUS = 0, 1
"""The columns of a value."""


class ActorCritic(nn.Module):
    """Convolutional bodies are shared, since they are most of the cost; small MLPs learn better apart."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], policy: Policy, settings: NetworkSettings) -> None:
        super().__init__()
        shared = settings.network != "mlp"
        self.body = Body(shapes, settings, relu if shared else nn.Tanh)
        self.critic_body = None if shared else Body(shapes, settings, nn.Tanh)
        self.actor = orthogonal(nn.Linear(self.body.width, policy.width), gain=0.01)
        # Both values start at exactly 0. A head that is never paid then stays there and adds no noise
        # to the advantages, so a bonus at coefficient 0 trains the same weights as no bonus.
        self.critic = orthogonal(nn.Linear(self.body.width, 2), gain=0.0)
        self.policy = policy

    def forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The policy's parameters, [B, width], and the values, [B, 2]."""
        hidden = self.body(inputs)
        return self.actor(hidden), self.critic(
            hidden if self.critic_body is None else self.critic_body(inputs)
        )
