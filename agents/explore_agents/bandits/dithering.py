"""Policies that explore by adding chance to a greedy choice (Sutton and Barto 2018, chapter 2)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, number
from explore.core.options import Flag, Fraction, Positive, Share, checked_options
from explore_agents import choice
from explore_agents.bandits.policy import EstimatingPolicy


class Greedy(EstimatingPolicy):
    """Always plays the best estimate."""

    def select(self) -> NumpyArray:
        return choice.greedy(self.values, self.random)


class Optimistic(Greedy):
    """Greedy from estimates that start high. The step is constant, or one pull would erase the optimism."""

    def __init__(self, arms: int, initial_value: float = 5.0, step_size: float = 0.1, **common: Any) -> None:
        super().__init__(arms, initial_value=initial_value, step_size=step_size, **common)


class EpsilonGreedy(EstimatingPolicy):
    """Plays a uniformly random arm with chance ε."""

    @checked_options
    def __init__(self, arms: int, epsilon: Share = 0.1, **common: Any) -> None:
        super().__init__(arms, **common)
        self.epsilon = epsilon

    def select(self) -> NumpyArray:
        return choice.epsilon_greedy(self.values, self.epsilon, self.random)


class DecayingEpsilon(EstimatingPolicy):
    """ε = min(1, cK/(d²t)) (Auer et al. 2002). `gap` is d, at most the best arm's lead over the second."""

    @checked_options
    def __init__(self, arms: int, c: Positive = 0.2, gap: Positive = 0.1, **common: Any) -> None:
        super().__init__(arms, **common)
        self.c, self.gap = c, gap

    @property
    def epsilon(self) -> float:
        return min(1.0, self.c * self.arms / (self.gap**2 * self.round))

    def select(self) -> NumpyArray:
        return choice.epsilon_greedy(self.values, self.epsilon, self.random)


class VDBE(EstimatingPolicy):
    """ε starts at 1 and follows how much the estimates still move (Tokic 2010). A smaller `sigma` explores longer."""

    stateful = ("epsilon",)
    temperature: float | None = None

    @checked_options
    def __init__(self, arms: int, sigma: Positive = 1.0, **common: Any) -> None:
        super().__init__(arms, **common)
        self.sigma = sigma
        self.epsilon: NumpyArray = np.ones(len(self.pulls))

    def select(self) -> NumpyArray:
        return choice.epsilon_greedy(self.values, self.epsilon, self.random, self.temperature)

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        change = super().learn(pulled, rewards)
        self.epsilon = choice.vdbe(self.epsilon, change, self.sigma, self.arms)
        return change


class VDBESoftmax(VDBE):
    """VDBE whose exploring move is a Boltzmann draw (Tokic and Palm 2011)."""

    @checked_options
    def __init__(self, arms: int, sigma: float = 1.0, temperature: Positive = 1.0, **common: Any) -> None:
        super().__init__(arms, sigma, **common)
        self.temperature = temperature


class ContextualEpsilon(EstimatingPolicy):
    """ε = max(0, 1 − sim/B): it explores less the more a context resembles a critical one (Bouneffouf et al. 2012).

    Args:
        critical: the contexts in which exploring is costly.
        threshold: B.
        similarity: of two contexts, from 0 to 1. By default exp(−distance) between vectors.
    """

    @checked_options
    def __init__(
        self,
        arms: int,
        critical: Sequence[Any],
        threshold: Positive = 1.0,
        similarity: Callable[[Any, Any], float] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(arms, **common)
        self.critical, self.threshold = list(critical), threshold
        self._similarity = similarity or _closeness

    def choose(self, context: Any = None) -> Any:
        """The arm to pull in `context`. With `runs`, give a context for each."""
        contexts = [context] if self.runs is None else context
        if context is None or len(contexts) != len(self.pulls):
            needed = "a context" if self.runs is None else f"{self.runs} contexts"
            raise InputError(f"ContextualEpsilon.choose needs {needed}.")
        epsilon = np.array([self.epsilon(each) for each in contexts])
        return self._as_asked(choice.epsilon_greedy(self.values, epsilon, self.random))

    def select(self) -> NumpyArray:
        return np.atleast_1d(self.choose())

    def epsilon(self, context: Any) -> float:
        similarities = (self._similarity(context, other) for other in self.critical)
        nearest = max((number("A similarity", each, 0, 1) for each in similarities), default=0)
        return max(0.0, 1 - nearest / self.threshold)


def _closeness(first: Any, second: Any) -> float:
    if np.shape(first) != np.shape(second):
        raise InputError(f"A context has shape {np.shape(first)}, but a critical one has {np.shape(second)}.")
    return math.exp(-np.linalg.norm(np.subtract(first, second)))


class Boltzmann(EstimatingPolicy):
    """Plays each arm with chance ∝ exp(Q/τ). With `decay`, τ is `temperature`/ln(t + 1)."""

    @checked_options
    def __init__(self, arms: int, temperature: Positive = 0.1, decay: Flag = False, **common: Any) -> None:
        super().__init__(arms, **common)
        self.temperature, self.decay = temperature, decay

    def select(self) -> NumpyArray:
        temperature = self.temperature / (math.log(self.round + 1) if self.decay else 1)
        return choice.boltzmann(self.values, temperature, self.random)


class Pursuit(EstimatingPolicy):
    """Moves a share `beta` of its probability to the greedy arm each round (Thathachar and Sastry 1985)."""

    stateful = ("probabilities",)

    @checked_options
    def __init__(self, arms: int, beta: Fraction = 0.01, **common: Any) -> None:
        super().__init__(arms, **common)
        self.beta = beta
        self.probabilities = np.full(self.pulls.shape, 1 / self.arms)

    def select(self) -> NumpyArray:
        return choice.draw(self.probabilities, self.random)

    def learn(self, pulled: tuple[NumpyArray, NumpyArray], rewards: NumpyArray) -> NumpyArray:
        change = super().learn(pulled, rewards)
        self.probabilities *= 1 - self.beta
        self.probabilities[self._rows, choice.greedy(self.values, self.random)] += self.beta
        return change
