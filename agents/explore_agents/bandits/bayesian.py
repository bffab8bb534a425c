"""Policies that keep a posterior over each arm's mean."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, stdtrit

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, integer, number
from explore.core.options import Flag, Positive, Real, checked_options
from explore.core.state import Saved
from explore_agents.bandits.gittins import brezzi_lai_index, gittins_index
from explore_agents.bandits.policy import IndexPolicy, SpreadPolicy


class BetaPolicy(IndexPolicy):
    """Believes Beta(1 + wins, 1 + losses) of each arm. A reward between 0 and 1 is a win with that chance."""

    stateful: ClassVar[Saved] = ("wins",)
    reward_range = (0, 1)
    range_advice = "Scale them, or use a Gaussian policy."

    def __init__(self, arms: int, **common: Any) -> None:
        super().__init__(arms, **common)
        self.wins = np.zeros_like(self.pulls)

    @property
    def posterior(self) -> tuple[NumpyArray, NumpyArray]:
        return 1 + self.wins, 1 + self.pulls - self.wins

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        self.wins[pulled] += self.random.random(len(rewards)) < rewards
        return super().learn(pulled, rewards)


class Thompson(BetaPolicy):
    """Plays the best of one draw from each posterior (Thompson 1933)."""

    def indices(self) -> NumpyArray:
        return self.random.beta(*self.posterior)


class GaussianThompson(IndexPolicy):
    """Thompson sampling for normal rewards of known deviation `noise`, from a normal prior."""

    @checked_options
    def __init__(
        self,
        arms: int,
        noise: Positive = 1.0,
        prior_mean: Real = 0.0,
        prior_std: Positive = 1.0,
        **common: Any,
    ) -> None:
        super().__init__(arms, **common)
        self.noise, self.prior_std = noise, prior_std
        self.prior_mean = prior_mean

    @property
    def posterior(self) -> tuple[NumpyArray, NumpyArray]:
        """Means and deviations."""
        evidence, prior = self.pulls / self.noise**2, 1 / self.prior_std**2
        return (prior * self.prior_mean + evidence * self.values) / (prior + evidence), (
            prior + evidence
        ) ** -0.5

    def indices(self) -> NumpyArray:
        mean, deviation = self.posterior
        return np.asarray(mean + deviation * self.random.standard_normal(mean.shape))


class BayesUCB(BetaPolicy):
    """The posterior's quantile of order 1 − 1/(t·(ln T)^c) (Kaufmann et al. 2012). T is `horizon`."""

    def __init__(self, arms: int, c: float = 0.0, horizon: int | None = None, **common: Any) -> None:
        super().__init__(arms, **common)
        self._caution = _caution(c, horizon)

    def indices(self) -> NumpyArray:
        # Runs share few distinct posteriors, and a quantile is slow.
        a, b = self.posterior
        distinct, where = np.unique(a + 1j * b, return_inverse=True)
        quantiles: NumpyArray = betaincinv(distinct.real, distinct.imag, 1 - 1 / (self.round * self._caution))
        return np.asarray(quantiles[where].reshape(a.shape))


class GaussianBayesUCB(SpreadPolicy):
    """Bayes-UCB for normal rewards of unknown variance, after two pulls of each arm."""

    def __init__(self, arms: int, c: float = 0.0, horizon: int | None = None, **common: Any) -> None:
        super().__init__(arms, **common)
        self._caution = _caution(c, horizon)

    def indices(self) -> NumpyArray:
        degrees, where = np.unique(np.maximum(self.pulls - 1, 1), return_inverse=True)
        quantiles = stdtrit(degrees, 1 - 1 / (max(self.round, 2) * self._caution))
        return self.upper_ends(quantiles[where].reshape(self.pulls.shape))


def _caution(c: float, horizon: int | None) -> float:
    """(ln T)^c."""
    if number("c", c, low=0) == 0:
        return 1.0
    if horizon is None:
        raise InputError("A c above 0 needs the horizon: the number of rounds that will be played.")
    return math.pow(math.log(integer("horizon", horizon, low=3)), c)


class Gittins(BetaPolicy):
    """The Gittins index, which is optimal when round t counts for γ^t (Gittins 1979).

    Args:
        exact: False takes the closed form of Brezzi and Lai 2002, which can be off by 0.13.
    """

    stateful = ("_indices",)

    @checked_options
    def __init__(self, arms: int, gamma: float = 0.95, exact: Flag = True, **common: Any) -> None:
        super().__init__(arms, **common)
        self.gamma, self._index = gamma, gittins_index if exact else brezzi_lai_index
        self._indices = np.full(self.pulls.shape, self._index(1, 1, gamma))

    def indices(self) -> NumpyArray:
        return self._indices.copy()

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        change = super().learn(pulled, rewards)
        a, b = (side[pulled] for side in self.posterior)
        distinct, where = np.unique(a + 1j * b, return_inverse=True)
        self._indices[pulled] = np.array(
            [self._index(each.real, each.imag, self.gamma) for each in distinct.tolist()]
        )[where]
        return change
