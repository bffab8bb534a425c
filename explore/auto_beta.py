"""beta="auto": a coefficient that follows the size of the task's rewards."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful

_WINDOW = 4096  # transitions in a recent mean
_OPENING = 2048  # transitions that show whether the task's costs can be avoided
_OF_A_GOAL = 0.003  # a hundred steps of it are worth less than the goal, so ending an episode there wins
_HALVED_AFTER = 25  # positive rewards
_OF_THE_RETURN = 0.05
_TIMES_THE_COST = 20.0


class AutoBeta(Stateful):
    """β = ρ/mean|b|, so that a step's intrinsic reward averages ρ, whatever the bonus's own scale.

    - Before any reward, ρ = 0.003, as if there were a goal worth 1.
    - After n positive rewards, of which R is the largest, ρ = 0.003·R·25/(25 + n), and never less than a
      twentieth of the mean reward.
    - With costs alone, ρ is that twentieth. But if the opening steps show that the costs are easy to avoid, they
      would only teach the agent to do nothing, and ρ is 20 times their highest mean.
    """

    stateful = ("steps", "bonus_size", "mean_reward", "highest_cost", "largest", "successes", "opening")

    def __init__(self) -> None:
        self.steps = self.successes = 0
        self.bonus_size = self.mean_reward = self.highest_cost = self.largest = 0.0
        self.opening = np.zeros(0)

    @property
    def target(self) -> float:
        """ρ."""
        share = _OF_THE_RETURN * abs(self.mean_reward)
        if self.successes:
            return max(share, _OF_A_GOAL * self.largest / (1 + self.successes / _HALVED_AFTER))
        if not self.highest_cost:
            return _OF_A_GOAL
        nearly_free = np.mean(self.opening >= self.opening.mean() / 20)
        return _TIMES_THE_COST * self.highest_cost if nearly_free >= 0.1 else max(share, 1e-30)

    @property
    def beta(self) -> float:
        return self.target / (self.bonus_size or 1.0)

    def add(self, bonuses: NumpyArray, rewards: NumpyArray) -> None:
        """The bonuses and extrinsic rewards of new steps, [B]."""
        if not len(bonuses):
            return
        self.steps += len(bonuses)
        rate = min(1.0, len(bonuses) / min(self.steps, _WINDOW))
        self.bonus_size += rate * (float(np.abs(bonuses).mean(dtype=float)) - self.bonus_size)
        self.mean_reward += rate * (float(rewards.mean(dtype=float)) - self.mean_reward)
        self.highest_cost = max(self.highest_cost, -self.mean_reward)
        self.largest = max(self.largest, float(rewards.max()))
        self.successes += int(np.count_nonzero(rewards > 0))
        if len(self.opening) < _OPENING:
            self.opening = np.append(self.opening, rewards)
