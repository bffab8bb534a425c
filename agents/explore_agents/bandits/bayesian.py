"""Policies that keep a posterior over each arm's mean."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, stdtrit

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, integer, number, positive
from explore.core.options import Flag, Positive, Real, checked_options
from explore.core.state import Saved
from explore.kernels.compiler import kernel
from explore_agents.bandits.policy import IndexPolicy, SpreadPolicy

_LARGEST_GAMMA = 0.9999  # of a Gittins index, whose work grows as 1/(1 − γ)²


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
        precision = prior + evidence
        return (prior * self.prior_mean + evidence * self.values) / precision, precision**-0.5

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
        self.gamma = gamma
        self._index = gittins_index if exact else brezzi_lai_index
        self._indices = np.full(self.pulls.shape, self._index(1, 1, gamma))

    def indices(self) -> NumpyArray:
        return self._indices.copy()

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        change = super().learn(pulled, rewards)
        a, b = (side[pulled] for side in self.posterior)
        distinct, where = np.unique(a + 1j * b, return_inverse=True)
        indices = [self._index(each.real, each.imag, self.gamma) for each in distinct.tolist()]
        self._indices[pulled] = np.array(indices)[where]
        return change


def gittins_index(a: float, b: float, gamma: float) -> float:
    """The sure reward per step that is worth as much as a Beta(a, b) arm with the option to retire. Good to 1e-6."""
    gamma = number("gamma", gamma, 0, _LARGEST_GAMMA)
    return _calibrate(positive("a", a), positive("b", b), gamma, math.ceil(6 / (1 - gamma)))


@kernel
def _calibrate(a: float, b: float, gamma: float, depth: int) -> float:
    """The reward λ at which G, the gain from one more pull over retiring, is 0.

    G = p − λ + γ·E[max(G′, 0)], worked back from `depth` pulls ahead. It is convex in λ, with slope minus
    the discounted time that the arm is kept, so Newton's method climbs to the root in a few steps.
    """
    gain, time = np.empty(depth + 1), np.empty(depth + 1)
    reward = a / (a + b)
    for _ in range(100):
        for wins in range(depth + 1):
            gain[wins] = max((a + wins) / (a + b + depth) - reward, 0.0) / (1 - gamma)
            time[wins] = (gain[wins] > 0) / (1 - gamma)
        for pulls in range(depth - 1, -1, -1):
            for wins in range(pulls + 1):
                p = (a + wins) / (a + b + pulls)
                going_on = p - reward + gamma * (p * gain[wins + 1] + (1 - p) * gain[wins])
                kept = going_on > 0 or pulls == 0
                time[wins] = kept * (1 + gamma * (p * time[wins + 1] + (1 - p) * time[wins]))
                gain[wins] = kept * going_on
        reward += gain[0] / time[0]
        if gain[0] / time[0] < 1e-9:
            break
    return reward


def brezzi_lai_index(a: float, b: float, gamma: float) -> float:
    """m + √v·ψ(v/(cσ²)), with m and v the posterior's mean and variance, σ² = m(1 − m) and c = −ln γ."""
    a, b = positive("a", a), positive("b", b)
    mean, s = a / (a + b), 1 / ((a + b + 1) * -math.log(positive("gamma", gamma, high=1 - 1e-12)))
    if s <= 0.2:
        psi = math.sqrt(s / 2)
    elif s <= 15:
        level, slope = (0.49, 0.11) if s <= 1 else (0.63, 0.26) if s <= 5 else (0.77, 0.58)
        psi = level - slope / math.sqrt(s)
    else:
        psi = math.sqrt(2 * math.log(s) - math.log(math.log(s)) - math.log(16 * math.pi))
    return mean + math.sqrt(mean * (1 - mean) / (a + b + 1)) * psi
