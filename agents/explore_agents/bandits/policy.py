"""What every bandit policy shares: checking, counting and estimating."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.options import Count, Fraction, Real, Whole, checked_options
from explore.core.seeding import generator
from explore.core.state import Saved, Stateful
from explore_agents.choice import greedy


class Policy(Stateful, ABC):
    """Chooses among `arms` arms, numbered from 0. Ties are broken uniformly at random.

    Args:
        runs: play this many independent problems at once. `choose` then returns an array of arms,
            and `update` takes arrays.

    Attributes:
        pulls, values: [runs, arms], each arm's pulls and estimated mean. With no `runs` there is one row.
        round: the round to be played, from 1.
    """

    stateful: ClassVar[Saved] = ("pulls", "values", "round", "random")
    reward_range = (-math.inf, math.inf)
    range_advice = ""
    step_size: float | None = None

    @checked_options
    def __init__(self, arms: Count, *, runs: Count | None = None, seed: Whole = 0) -> None:
        self.arms, self.runs = arms, runs
        self.pulls = np.zeros((self.runs or 1, self.arms), np.int64)
        self.values = np.zeros(self.pulls.shape)
        self.round = 1
        self.random = generator(seed, "bandit policy")
        self._rows = np.arange(len(self.pulls))

    def choose(self) -> Any:
        """The arm to pull. Only the generator changes."""
        return self._as_asked(self.select())

    def update(self, arm: Any, reward: Any) -> None:
        """Learn that `arm` gave `reward`. It need not be the arm that was chosen."""
        arms, rewards = self._checked(arm, reward)
        self.learn((self._rows, arms), rewards)
        self.round += 1

    @abstractmethod
    def select(self) -> NumpyArray:
        """Hook: an arm for each run."""

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        """Hook: Q ← Q + α(r − Q), with α = 1/N unless it is constant. Returns the change. `pulled` indexes the arms."""
        pulls = self.pulls[pulled] = self.pulls[pulled] + 1
        error = rewards - self.values[pulled]
        change: NumpyArray = error / pulls if self.step_size is None else self.step_size * error
        self.values[pulled] += change
        return change

    def _as_asked(self, arms: NumpyArray) -> Any:
        return int(arms[0]) if self.runs is None else arms

    def _checked(self, arm: Any, reward: Any) -> tuple[NumpyArray, NumpyArray]:
        arms, rewards = np.asarray(arm), np.asarray(reward)
        shape = () if self.runs is None else (self.runs,)
        for name, array in (("arm", arms), ("reward", rewards)):
            if array.shape != shape:
                expected = f"one per run, {shape}" if shape else "one number"
                raise InputError(f"{name} must be {expected}, not shaped {array.shape}.")
        arms, rewards = arms.reshape(-1), rewards.reshape(-1)
        known = (arms >= 0) & (arms < self.arms) if arms.dtype.kind in "iu" else np.zeros(len(arms), bool)
        if not known.all():
            raise InputError(
                f"Unknown arm {arms[~known].tolist()[0]!r}. The arms are the integers 0 to {self.arms - 1}."
            )
        if rewards.dtype.kind not in "biuf" or not np.isfinite(rewards).all():
            raise InputError(f"A reward must be a finite number, not {reward!r}.")
        low, high = self.reward_range
        if rewards.min() < low or rewards.max() > high:
            outside = rewards[(rewards < low) | (rewards > high)][0]
            raise InputError(
                f"{type(self).__name__} takes rewards from {low:g} to {high:g}, not {outside:g}. "
                + self.range_advice
            )
        return arms, rewards.astype(float, copy=False)


class EstimatingPolicy(Policy):
    """Acts on estimates of the means, which may weigh recent rewards more.

    Args:
        step_size: a constant α, which follows drifting arms. By default rewards are averaged.
        initial_value: where every estimate starts.
    """

    @checked_options
    def __init__(
        self, arms: int, *, step_size: Fraction | None = None, initial_value: Real = 0.0, **common: Any
    ) -> None:
        super().__init__(arms, **common)
        self.step_size = step_size
        self.values += initial_value


class IndexPolicy(Policy):
    """Plays the arm with the largest index."""

    @abstractmethod
    def indices(self) -> NumpyArray:
        """[runs, arms]. An arm that must be tried first has an infinite one."""

    def select(self) -> NumpyArray:
        return greedy(self.indices(), self.random)


class SpreadPolicy(IndexPolicy):
    """Also keeps each arm's sum of squared deviations, by Welford's rule."""

    stateful: ClassVar[Saved] = ("squares",)

    def __init__(self, arms: int, **common: Any) -> None:
        super().__init__(arms, **common)
        self.squares = np.zeros(self.pulls.shape)

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        before = rewards - self.values[pulled]
        change = super().learn(pulled, rewards)
        self.squares[pulled] += before * (before - change)
        return change

    def upper_ends(self, quantiles: float | NumpyArray) -> NumpyArray:
        """Q + quantile·s/√N, with s the sample deviation. Infinite until an arm has two pulls."""
        pulls = np.maximum(self.pulls, 2)
        ends = self.values + quantiles * np.sqrt(self.squares / (pulls * (pulls - 1)))
        return np.where(self.pulls < 2, np.inf, ends)
