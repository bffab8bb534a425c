"""The actor and the two-headed critic."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from explore.arrays import NumpyArray, to_numpy
from explore.models.linear import Output
from explore.models.networks import orthogonal
from explore_agents.networks import Body, relu
from explore_agents.ppo.memory import Memory, Recall
from explore_agents.ppo.policies import Policy
from explore_agents.ppo.settings import PPOSettings

TASK, BONUS = 0, 1
"""The columns of a value."""
_FEW_WEIGHTS = 1 << 14  # more would wake NumPy's own threads, which then fight torch's


class ActorCritic(nn.Module):
    """Convolutional and recurrent bodies are shared, since they are most of the cost; small MLPs learn better apart."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], policy: Policy, settings: PPOSettings) -> None:
        super().__init__()
        shared = settings.network != "mlp" or settings.recurrent
        self.body = Body(shapes, settings, relu if shared else nn.Tanh)
        self.critic_body = None if shared else Body(shapes, settings, nn.Tanh)
        self.actor = orthogonal(Output(self.body.width, policy.width), gain=0.01)
        # Both values start at exactly 0. A head that is never paid then stays there and adds no noise
        # to the advantages, so a bonus at coefficient 0 trains the same weights as no bonus.
        self.critic = orthogonal(Output(self.body.width, 2), gain=0.0)
        self.memory = Memory(self.body.width) if settings.recurrent else None
        self.policy = policy
        self._one_vector = [len(shape) for shape in shapes] == [1]

    def forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The policy's parameters, [B, width], and the values, [B, 2]."""
        hidden = self.body(inputs)
        return self.actor(hidden), self.critic(
            hidden if self.critic_body is None else self.critic_body(inputs)
        )

    def recalling(
        self, features: torch.Tensor, recall: Recall
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """What `forward` gives, for a recurrent model and its body's `features`, and its memory afterwards."""
        assert self.memory is not None
        hidden, memory = self.memory(features, recall)
        return self.actor(hidden), self.critic(hidden), memory

    def acting(self) -> Callable[[Sequence[torch.Tensor]], NumpyArray]:
        """A function from inputs to the policy's parameters, followed by the values if a shared body gives them."""
        if self.critic_body is None:
            return lambda inputs: to_numpy(torch.cat(self(inputs), dim=1))
        linears = [layer for layer in [*self.body.modules(), self.actor] if isinstance(layer, nn.Linear)]
        if (
            not self.actor.weight.is_cpu
            or not self._one_vector
            or max(layer.weight.numel() for layer in linears) > _FEW_WEIGHTS
            or any(layer._forward_hooks or layer._forward_pre_hooks for layer in self.modules())
        ):
            return lambda inputs: to_numpy(self.actor(self.body(inputs)))
        *hidden, last = ((to_numpy(layer.weight).T, to_numpy(layer.bias)) for layer in linears)

        def in_numpy(inputs: Sequence[torch.Tensor]) -> NumpyArray:
            """For a few rows of a small network, this takes a fifth of torch's time."""
            activity = inputs[0].numpy()
            for weight, bias in hidden:
                activity = np.tanh(activity @ weight + bias)
            return np.asarray(activity @ last[0] + last[1])

        return in_numpy

    def values(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        values: torch.Tensor = self.critic(
            (self.body if self.critic_body is None else self.critic_body)(inputs)
        )
        return values
