"""PPO's actor and two-headed critic, their running statistics, and the trained policy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.networks.layers import Output, orthogonal
from explore.networks.statistics import Moments
from explore.spaces import Features
from explore_agents.core.deep import DeepPolicy
from explore_agents.core.policy import Situation
from explore_agents.networks.distributions import ActionDistribution
from explore_agents.networks.encoders import Encoder, relu
from explore_agents.ppo.settings import PPOSettings


class RecurrentState(NamedTuple):
    """Where B sequences of L steps start from. Their rows are ordered by step, then by sequence."""

    memory: torch.Tensor
    """[B, width], before the first step."""
    first: torch.Tensor
    """[L, B]: the steps that open an episode, and so start from an empty memory."""


class Memory(nn.Module):
    """A GRU whose state is added to its input, so that what is in sight is learned as fast as without one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)
        for name, parameter in self.cell.named_parameters():
            (nn.init.zeros_ if name.startswith("bias") else nn.init.orthogonal_)(parameter)

    def forward(self, features: torch.Tensor, state: RecurrentState) -> tuple[torch.Tensor, torch.Tensor]:
        """[L·B, width] to the same, and the memory after the last step."""
        features = features.float()
        memory = state.memory
        states = []
        with torch.autocast(features.device.type, enabled=False):  # rounding would add up over an episode
            for step, kept in zip(features.split(len(memory)), ~state.first[..., None], strict=True):
                memory = self.cell(step, memory * kept)
                states.append(memory)
        return features + torch.cat(states), memory


LEAST_VARIANCE = 1e-70
"""Of value targets. float32 could not hold the reciprocal of a much smaller deviation."""


class PopArt(Output):
    """Values μ + σ·(Wh + b). When μ and σ move, W and b make up for it (van Hasselt et al. 2016)."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("deviation", torch.ones(outputs))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.mean, self.deviation, super().forward(input))

    @torch.no_grad()
    def follow(self, moments: Moments) -> None:
        """Take the moments of the targets. While a head's have all been equal, it gives just their mean."""
        varies = moments.variance > LEAST_VARIANCE
        mean, deviation = moments.mean.float(), moments.variance.sqrt().where(varies, 1).float()
        self.weight.mul_((varies * self.deviation / deviation)[:, None])
        self.bias.copy_(varies * (self.deviation * self.bias + self.mean - mean) / deviation)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)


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
        if self.critic_body is not None and settings.reading > 3:
            # With no biases, tanh layers are an odd function, and take the far side of a cost's minimum for a gain.
            for layer in list(self.critic_body[1].children())[::2]:
                nn.init.normal_(layer.get_parameter("bias"))
        self.actor = orthogonal(Output(self.body.width, distribution.width), gain=0.01)
        # Both values start at exactly 0. A head that is never rewarded then stays there and adds no noise
        # to the advantages, so a bonus at coefficient 0 trains the same weights as no bonus.
        critic_class = PopArt if settings.normalize_values else Output
        self.critic = orthogonal(critic_class(self.body.width, 2), gain=0.0)
        self.memory = Memory(self.body.width) if settings.recurrent else None
        self.policy = distribution

    def forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The policy's parameters, [B, width], and the values, [B, 2]."""
        hidden = self.body(inputs)
        for_critic = hidden if self.critic_body is None else self.critic_body(inputs)
        return self.actor(hidden), self.critic(for_critic)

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
        return self.actor.weight.new_zeros(rows, self.body.width)

    def values(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        body = self.body if self.critic_body is None else self.critic_body
        values: torch.Tensor = self.critic(body(inputs))
        return values


class PPOPolicy(DeepPolicy):
    """Its state is the GRU's, or None."""

    model: ActorCritic

    def __init__(self, features: Features, model: ActorCritic, mask_width: int | None) -> None:
        super().__init__(features.codec, mask_width)
        self.features, self.model = features, model
        self.memory_width = 0 if model.memory is None else model.body.width

    def outputs(
        self, obs: Tree, memory: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        hidden = self.model.body(self.features(obs))
        if self.model.memory is not None:
            memory = self.model.memory.cell(hidden, memory)
            hidden = hidden + memory
        return self.model.actor(hidden), memory

    def best_actions(self, outputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        return self.model.policy.best(outputs, mask)

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: torch.Tensor | None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, torch.Tensor | None]:
        model = self.model
        outputs, state = self.outputs(
            obs, self._memory(state, situation.first) if self.memory_width else None
        )
        parameters = to_numpy(outputs)
        if situation.mask is not None:
            parameters = parameters + model.policy.penalties(situation.mask)
        return model.policy.to_env(model.policy.sample(parameters, rng)), state

    def _memory(self, state: torch.Tensor | None, first: NumpyArray | None) -> torch.Tensor:
        if first is None:
            raise InputError(
                "A recurrent agent must know where episodes start. "
                "Pass first=True after a reset, and first=False after a step."
            )
        if first.all():
            return self.model.empty_memory(len(first))
        if state is None or len(state) != len(first):
            raise InputError(
                f"The agent remembers {0 if state is None else len(state)} episodes, not {len(first)}. "
                "Start new ones with first=True."
            )
        return state * to_tensor(~first[:, None], state.device)
