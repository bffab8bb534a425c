"""Dividing a bonus by the running deviation of its discounted sum."""

import math

import numpy as np

from explore.arrays import Array, NumpyArray
from explore.bonus import Bonus
from explore.bonuses.composite import Composite
from explore.errors import number
from explore.state import Stateful
from explore.transitions import Batch


class ReturnScale(Stateful):
    """b/std(R), where each env keeps R ← γR + b and never resets it (Burda et al. 2019).

    A step is divided by the deviation of all steps before it. That starts at 0, so the divisor is
    never less than the root mean square of b, this row included: a constant bonus is paid at most 1.
    """

    stateful = ("returns", "count", "mean", "squared_deviations", "squared_rewards")

    def __init__(self, gamma: float = 0.99) -> None:
        self.gamma = number("gamma", gamma, 0, 1)
        self.returns = np.zeros(0)
        self.count = 0
        self.mean = self.squared_deviations = self.squared_rewards = 0.0

    def scale(self, rewards: NumpyArray) -> NumpyArray:
        """What each reward would be paid next. Changes nothing."""
        deviation = math.sqrt(self.squared_deviations / max(self.count, 1))
        floor = np.sqrt((self.squared_rewards + np.square(rewards, dtype=float)) / (self.count + 1))
        return np.asarray(rewards / np.maximum(floor, max(deviation, 1e-30)))

    def advance(self, rewards: NumpyArray, valid: NumpyArray) -> NumpyArray:
        """Scale [T, N] rewards a step at a time, learning from the valid ones."""
        scaled = np.zeros(rewards.shape)
        if len(self.returns) != rewards.shape[1] and valid.any():
            self.returns = np.zeros(rewards.shape[1])
        for time in np.flatnonzero(valid.any(axis=1)):
            envs = valid[time]
            paid = rewards[time, envs].astype(float)
            scaled[time, envs] = self.scale(paid)
            returns = self.returns[envs] = self.gamma * self.returns[envs] + paid
            shifts = returns - self.mean
            self.count += len(paid)
            self.mean += float(shifts.sum()) / self.count
            self.squared_deviations += float((shifts * (returns - self.mean)).sum())
            self.squared_rewards += float((paid * paid).sum())
        return scaled


class Normalized(Composite):
    """The part's bonus, divided by the running deviation of its sum discounted by `gamma`."""

    normalized = True
    stateful = ("scale",)

    def __init__(self, part: Bonus, gamma: float = 0.99) -> None:
        super().__init__(part)
        self.scale = ReturnScale(gamma)

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return self.scale.scale(rewards[0])

    def visit(self, batch: Batch) -> Array:
        rewards, valid = np.zeros(batch.shape), np.zeros(batch.shape, bool)
        rewards[batch.time, batch.env], valid[batch.time, batch.env] = self.observe_parts(batch)[0], True
        return batch.select(self.scale.advance(rewards, valid))
