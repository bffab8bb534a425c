"""A trained DQN policy."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.spaces import Features
from explore_agents.choice import epsilon_greedy
from explore_agents.core.masks import masked
from explore_agents.core.policy import BuiltInPolicy, Situation
from explore_agents.dqn.networks import QNetwork


class DQNPolicy(BuiltInPolicy):
    """Greedy, or ε-greedy when it samples."""

    def __init__(
        self, features: Features, model: QNetwork, epsilon: float, first_action: int, mask_width: int | None
    ) -> None:
        super().__init__(features.codec, mask_width)
        self.features, self.model, self.epsilon, self._first_action = features, model, epsilon, first_action

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        values = to_numpy(self.model(self.features(obs)))
        if rng is None:
            return masked(values, situation.mask).argmax(axis=1) + self._first_action, None
        return epsilon_greedy(values, self.epsilon, rng, mask=situation.mask) + self._first_action, None
