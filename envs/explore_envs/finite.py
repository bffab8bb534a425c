"""Small MDPs whose whole model is known."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray


class FiniteMDP(gymnasium.Env[Any, Any]):
    """Subclasses fill in the tables.

    Attributes:
        transitions, rewards: [state, action, successor].
        starts: the states that an episode opens in, with equal chance.
    """

    def __init__(self, states: int, actions: int, starts: tuple[int, ...] = (0,)) -> None:
        self.observation_space, self.action_space = spaces.Discrete(states), spaces.Discrete(actions)
        self.transitions: NDArray[np.float64] = np.zeros((states, actions, states))
        self.rewards = np.zeros_like(self.transitions)
        self.starts, self.state = starts, starts[0]

    @property
    def max_reward(self) -> float:
        return float(self.rewards.max())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.starts[self.np_random.integers(len(self.starts))]
        return self.state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in range(self.transitions.shape[1]):
            raise ValueError(f"The actions are 0 to {self.transitions.shape[1] - 1}, not {action!r}.")
        before, action = self.state, int(action)
        cumulative = self.transitions[before, action, :-1].cumsum()
        self.state = int(cumulative.searchsorted(self.np_random.random(), "right"))
        return self.state, float(self.rewards[before, action, self.state]), False, False, {}


class RiverSwim(FiniteMDP):
    """Tests persistence (Strehl and Littman 2008): left drifts to a sure 5, and right fights up to 10,000."""

    def __init__(self) -> None:
        super().__init__(6, 2, starts=(1, 2))
        left, right = self.transitions[:, 0], self.transitions[:, 1]
        left[range(6), [0, 0, 1, 2, 3, 4]] = 1
        right[0, :2], right[5, 4:] = (0.7, 0.3), (0.7, 0.3)
        for state in range(1, 5):
            right[state, state - 1 : state + 2] = 0.1, 0.6, 0.3
        self.rewards[0, 0, 0], self.rewards[5, 1, 5] = 5, 10_000


class SixArms(FiniteMDP):
    """Tests patience with rare outcomes (Strehl and Littman 2008): rooms that are harder to enter give more."""

    def __init__(self) -> None:
        super().__init__(7, 6)
        chances = 1, 0.15, 0.1, 0.05, 0.03, 0.01
        rewards = 50, 133, 300, 800, 1660, 6000
        for arm, (chance, reward) in enumerate(zip(chances, rewards, strict=True)):
            room = arm + 1
            stays = np.arange(6) != 4 if room == 1 else np.arange(6) == arm
            self.transitions[0, arm, [0, room]] = 1 - chance, chance
            self.transitions[room, :, room], self.transitions[room, :, 0] = stays, ~stays
            self.rewards[room, stays, room] = reward


class Chain(FiniteMDP):
    """Tests seeing past a near reward (Strens 2000): action 0 climbs to a reward of 10, and action 1 returns for 2.

    Args:
        slip: the chance that the other action happens.
    """

    def __init__(self, slip: float = 0.2) -> None:
        super().__init__(5, 2)
        if not isinstance(slip, int | float) or not 0 <= slip <= 1:
            raise ValueError(f"slip must be from 0 to 1, not {slip!r}.")
        for state in range(5):
            self.transitions[state, :, min(state + 1, 4)] = 1 - slip, slip
            self.transitions[state, :, 0] = slip, 1 - slip
        self.rewards[:, :, 0], self.rewards[4, :, 4] = 2, 10
