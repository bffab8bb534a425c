"""Policies that add to each estimate what it might yet turn out to be."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr

from explore.core.arrays import NumpyArray
from explore.core.options import Count, Flag, Weight, checked_options
from explore_agents.bandits.policy import IndexPolicy, SpreadPolicy

_LEAST_DEVIATION = 1e-6


class UCB1(IndexPolicy):
    """Q + c·√(ln n/N), after one pull of each arm (Auer et al. 2002).

    Args:
        c: by default √2, which needs rewards from 0 to 1. With your own, rewards may be anything.
    """

    range_advice = "For other rewards give c, in their units."

    @checked_options
    def __init__(self, arms: int, c: Weight | None = None, **common: Any) -> None:
        super().__init__(arms, **common)
        self.c = math.sqrt(2) if c is None else c
        if c is None:
            self.reward_range = (0, 1)

    def indices(self) -> NumpyArray:
        width = self.c * math.sqrt(math.log(max(self.round - 1, 1)))
        indices: NumpyArray = self.values + width / np.sqrt(np.maximum(self.pulls, 1))
        indices[self.pulls == 0] = np.inf
        return indices


class IntervalEstimation(SpreadPolicy):
    """Q + z·s/√N, after two pulls of each arm (Kaelbling 1993). An arm whose first two are equal and poor is lost."""

    @checked_options
    def __init__(self, arms: int, z: Weight = 1.96, **common: Any) -> None:
        super().__init__(arms, **common)
        self.z = z

    def indices(self) -> NumpyArray:
        return self.upper_ends(self.z)


class POKER(SpreadPolicy):
    """Q plus the worth of what a pull would teach over the rounds left (Vermorel and Mohri 2005).

    Args:
        horizon: the number of rounds that will be played.
        cap_start: it opens by playing at random until rewards have varied. Stop that after two
            pulls per arm, since noise-free arms would never end it.
    """

    stateful = ("last_arm",)

    @checked_options
    def __init__(self, arms: int, horizon: Count, cap_start: Flag = True, **common: Any) -> None:
        super().__init__(arms, **common)
        self.horizon, self.cap_start = horizon, cap_start
        self.last_arm = np.zeros(len(self.pulls), np.int64)

    def indices(self) -> NumpyArray:
        """The price of each arm."""
        tried = self.pulls > 0
        count = np.maximum(tried.sum(axis=1, keepdims=True), 1)
        ranked = -np.sort(np.where(tried, -self.values, np.inf), axis=1)
        ranked[~tried.any(axis=1)] = 0
        rank = np.ceil(np.sqrt(count)).astype(int)
        best = ranked[:, :1]
        margin = (best - np.take_along_axis(ranked, rank - 1, axis=1)) / np.maximum(rank - 1, 1)
        own, typical = self._deviations()
        deviations = np.where(own > 0, own, np.maximum(typical, _LEAST_DEVIATION)[:, None])
        worth = max(self.horizon - self.round + 1, 1) * margin
        prices = self.values + worth * ndtr((self.values - best - margin) * np.sqrt(self.pulls) / deviations)
        return np.asarray(np.where(tried, prices, (self.values.sum(axis=1, keepdims=True) + worth) / count))

    def select(self) -> NumpyArray:
        opening = (self._deviations()[1] == 0) & (not self.cap_start or self.round <= 2 * self.arms)
        again = opening & (self.pulls[self._rows, self.last_arm] == 1)
        blind = opening | ((self.pulls > 0).sum(axis=1) < 2)
        chosen = np.where(blind, self.random.integers(self.arms, size=len(blind)), super().select())
        return np.where(again, self.last_arm, chosen)

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        self.last_arm = pulled[1].copy()
        return super().learn(pulled, rewards)

    def _deviations(self) -> tuple[NumpyArray, NumpyArray]:
        """Each arm's, and their mean over arms with two pulls or more; 0 if there are none."""
        own = np.sqrt(self.squares / np.maximum(self.pulls, 1))
        return own, own.sum(axis=1) / np.maximum((self.pulls > 1).sum(axis=1), 1)
