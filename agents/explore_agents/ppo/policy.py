"""A trained PPO policy."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import InputError
from explore.spaces import Features
from explore_agents.core.policy import BuiltInPolicy, Situation
from explore_agents.ppo.networks import ActorCritic


class PPOPolicy(BuiltInPolicy):
    """Its state is the GRU's, or None."""

    def __init__(self, features: Features, model: ActorCritic, mask_width: int | None) -> None:
        super().__init__(features.codec, mask_width)
        self.features, self.model = features, model

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: torch.Tensor | None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, torch.Tensor | None]:
        model, inputs = self.model, self.features(obs)
        if model.memory is None:
            outputs = model(inputs)[0]
        else:
            outputs, _, state = model.step(inputs, self._memory(state, situation.first), situation.first)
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
        return state
