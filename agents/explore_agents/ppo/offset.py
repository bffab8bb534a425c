"""The constant part of a task's rewards, which tells a policy nothing if it cannot change how long episodes last."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful


class RewardOffset(Stateful):
    """Centres rewards while every episode has terminated after the same number of steps.

    A constant then makes values fall with the steps that are left, and a critic's errors in that hide small rewards.
    Under a time limit it adds the same to every value, which the critic learns easily.
    """

    stateful = ("is_fixed", "length", "offset")

    def __init__(self, envs: int, is_used: bool) -> None:
        self.is_fixed, self.length = is_used, 0
        self.offset: float | None = None
        self._ages = np.zeros(envs, int)

    def add(self, valid: NumpyArray, done: NumpyArray, terminated: NumpyArray) -> None:
        """Note a step of every env."""
        if self.is_fixed:
            self._ages += valid
            if done.any():
                self.length = self.length or int(self._ages[done].max())
            if self.length:
                is_due = self._ages == self.length
                self.is_fixed = bool((is_due == done).all() and (is_due == terminated).all())
            self._ages[done] = 0

    def centred(self, rewards: NumpyArray, valid: NumpyArray) -> NumpyArray:
        """A rollout's rewards, moved so that 0 lies between their quartiles. Later rollouts are moved alike."""
        if not (self.is_fixed and self.length):
            return rewards
        if self.offset is None:
            self.offset = float(np.clip(0, *np.percentile(rewards[valid], [25, 75])))
        return rewards - self.offset

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._ages[:] = 0
