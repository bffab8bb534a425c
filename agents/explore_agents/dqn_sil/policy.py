"""A trained DQN-SIL policy."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore_agents.choice import boltzmann
from explore_agents.core.masks import masked
from explore_agents.core.policy import BuiltInPolicy, Situation
from explore_agents.dqn_sil.networks import Network
from explore_agents.replay.formats import ShrunkFormat


class ImitationPolicy(BuiltInPolicy):
    """The policy head alone. It goes by its own guess at the count of rewards."""

    def __init__(
        self,
        format: ShrunkFormat,
        model: Network,
        temperature: float,
        first_action: int,
        mask_width: int | None,
    ) -> None:
        super().__init__(format.codec, mask_width)
        self.format, self.model, self.temperature, self._first_action = (
            format,
            model,
            temperature,
            first_action,
        )

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        inputs = self.format.inputs(self.format.to_stacks(obs))
        unused_counts = inputs[0].new_zeros(len(inputs[0]), dtype=torch.int64)
        logits = masked(to_numpy(self.model(inputs, unused_counts).logits), situation.mask)
        action = logits.argmax(axis=1) if rng is None else boltzmann(logits, self.temperature, rng)
        return action + self._first_action, None
