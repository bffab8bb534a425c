"""Normalising rewards by the deviation of their discounted sum."""

import math

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import number
from explore.core.state import Stateful


class ReturnScale(Stateful):
    """b/std(R), where each env keeps R ← γR + b and never resets it (Burda et al. 2019).

    A step is divided by the deviation of all steps before it. That starts at 0, so the divisor is
    never less than the root mean square of b, this row included: a constant bonus becomes at most 1.
    """

    stateful = ("returns", "count", "mean", "squared_deviations", "squared_rewards")

    def __init__(self, gamma: float = 0.99) -> None:
        self.gamma = number("gamma", gamma, 0, 1)
        self.returns = np.zeros(0)
        self.count = 0
        self.mean = self.squared_deviations = self.squared_rewards = 0.0

    def scale(self, rewards: NumpyArray) -> NumpyArray:
        """What `advance` would make of each reward next. Changes nothing."""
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
            values = rewards[time, envs].astype(float)
            scaled[time, envs] = self.scale(values)
            returns = self.returns[envs] = self.gamma * self.returns[envs] + values
            shifts = returns - self.mean
            self.count += len(values)
            self.mean += float(shifts.sum()) / self.count
            self.squared_deviations += float((shifts * (returns - self.mean)).sum())
            self.squared_rewards += float((values * values).sum())
        return scaled
