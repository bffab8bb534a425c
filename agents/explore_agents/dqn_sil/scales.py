"""The running sizes of the bonus and of the task's returns, which make one set of settings serve any task."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.dqn_sil import maths

_MEAN_OVER = 5000  # actions


class Scales(Stateful):
    stateful = ("bonus_count", "bonus_mean", "bonus_size", "largest_return")

    def __init__(self, envs: int, gamma: float) -> None:
        self.bonus_count, self.bonus_mean, self.bonus_size, self.largest_return = 0, 0.0, 0.0, 0.0
        self._gamma, self._returns = gamma, np.zeros(envs)

    def add_bonus(self, bonus: NumpyArray) -> None:
        if len(bonus):
            self.bonus_count += len(bonus)
            rate = min(1.0, len(bonus) / min(self.bonus_count, _MEAN_OVER))
            self.bonus_mean += rate * (float(bonus.mean(dtype=float)) - self.bonus_mean)
            self.bonus_size += rate * (float(np.abs(bonus).mean(dtype=float)) - self.bonus_size)

    def add_reward(self, reward: NumpyArray, first: NumpyArray) -> None:
        """Note a step of every env. Rewards discounted into the past add up to about what a return does."""
        self._returns = self._gamma * self._returns * ~first + reward
        self.largest_return = max(self.largest_return, float(np.abs(self._returns).max()))

    def novelty(self, bonus: NumpyArray) -> NumpyArray:
        return maths.novelty(bonus, self.bonus_mean, self.bonus_size)

    def extrinsic(self, reward: NumpyArray) -> NumpyArray:
        """In units of the largest return."""
        return reward / (self.largest_return or 1.0)
