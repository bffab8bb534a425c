"""The actor and the two-headed critic."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_tensor
from explore.models.linear import Output
from explore.models.networks import orthogonal
from explore_agents.networks.distributions import ActionDistribution
from explore_agents.networks.encoders import Encoder, relu
from explore_agents.networks.recurrent import Memory, RecurrentState
from explore_agents.ppo.normalization import PopArt
from explore_agents.ppo.settings import PPOSettings

EXTRINSIC, INTRINSIC = 0, 1
"""The columns of a value."""


class ActorCritic(nn.Module):
    """Convolutional and recurrent bodies are shared, since they are most of the cost; small MLPs learn better apart."""

    def __init__(
        self, shapes: Sequence[tuple[int, ...]], distribution: ActionDistribution, settings: PPOSettings
    ) -> None:
        super().__init__()
        shared = settings.network != "mlp" or settings.recurrent
        self.body = Encoder(shapes, settings, relu if shared else nn.Tanh)
        self.critic_body = None if shared else Encoder(shapes, settings, nn.Tanh)
        self.actor = orthogonal(Output(self.body.width, distribution.width), gain=0.01)
        # Both values start at exactly 0. A head that is never rewarded then stays there and adds no noise
        # to the advantages, so a bonus at coefficient 0 trains the same weights as no bonus.
        self.critic = orthogonal(
            (PopArt if settings.normalize_values else Output)(self.body.width, 2), gain=0.0
        )
        self.memory = Memory(self.body.width) if settings.recurrent else None
        self.policy = distribution

    def forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The policy's parameters, [B, width], and the values, [B, 2]."""
        hidden = self.body(inputs)
        return self.actor(hidden), self.critic(
            hidden if self.critic_body is None else self.critic_body(inputs)
        )

    def unroll(
        self, features: torch.Tensor, state: RecurrentState
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """What `forward` gives, for a recurrent model and its body's `features`, and its memory afterwards."""
        assert self.memory is not None
        hidden, memory = self.memory(features, state)
        return self.actor(hidden), self.critic(hidden), memory

    def step(
        self, inputs: Sequence[torch.Tensor], memory: torch.Tensor, first: NumpyArray | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """`unroll`, for one step of each row."""
        opens = np.zeros(len(memory), bool) if first is None else first
        return self.unroll(self.body(inputs), RecurrentState(memory, to_tensor(opens[None], memory.device)))

    def empty_memory(self, rows: int) -> torch.Tensor:
        return torch.zeros(rows, self.body.width, device=self.actor.weight.device)

    def values(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        values: torch.Tensor = self.critic(
            (self.body if self.critic_body is None else self.critic_body)(inputs)
        )
        return values
