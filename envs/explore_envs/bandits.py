"""Bandit problems, many independent ones at once."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Bandit(ABC):
    """`runs` problems, or one if that is None.

    Args:
        means: of the arms, the same in every run. By default each run draws `arms` of them from the prior.

    Attributes:
        means: [runs, arms].
        best_means: [runs].
    """

    def __init__(
        self, means: ArrayLike | None = None, *, arms: int = 10, runs: int | None = None, seed: int = 0
    ) -> None:
        for name, value in (("arms", arms), ("runs", 1 if runs is None else runs)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
        self.runs, self.random = runs, np.random.default_rng(seed)
        given = None if means is None else np.asarray(means, float)
        if given is not None and (given.ndim != 1 or not given.size or not np.isfinite(given).all()):
            raise ValueError(f"means must be a finite number for each arm, not {means!r}.")
        rows = runs or 1
        self.means: NDArray[Any] = self.prior((rows, arms)) if given is None else np.tile(given, (rows, 1))
        self.best_means = self.means.max(axis=1)
        self._rows = np.arange(len(self.means))

    def pull(self, arm: ArrayLike) -> Any:
        """The reward of one arm; with `runs`, of one arm in each."""
        arms = np.asarray(arm)
        runs, count = self.means.shape
        if arms.size != runs or arms.dtype.kind not in "iu" or arms.min() < 0 or arms.max() >= count:
            raise ValueError(f"Each of {runs} runs needs an arm from 0 to {count - 1}, not {arm!r}.")
        rewards = self.pay(self.means[self._rows, arms.reshape(-1)])
        return float(rewards[0]) if self.runs is None else rewards

    @abstractmethod
    def prior(self, shape: tuple[int, int]) -> NDArray[Any]: ...

    @abstractmethod
    def pay(self, means: NDArray[Any]) -> NDArray[Any]: ...


class BernoulliBandit(Bandit):
    """An arm gives 1 with the chance of its mean, and otherwise 0. The prior is uniform."""

    def __init__(self, means: ArrayLike | None = None, **common: Any) -> None:
        super().__init__(means, **common)
        if self.means.min() < 0 or self.means.max() > 1:
            raise ValueError(f"Bernoulli means are from 0 to 1, not {means!r}.")

    def prior(self, shape: tuple[int, int]) -> NDArray[Any]:
        return self.random.random(shape)

    def pay(self, means: NDArray[Any]) -> NDArray[Any]:
        return (self.random.random(len(means)) < means).astype(float)


class GaussianBandit(Bandit):
    """Rewards are normal with deviation `noise`. The prior is N(0, 1): Sutton and Barto's 10-armed testbed."""

    def __init__(self, means: ArrayLike | None = None, *, noise: float = 1.0, **common: Any) -> None:
        super().__init__(means, **common)
        self.noise = _deviation("noise", noise)

    def prior(self, shape: tuple[int, int]) -> NDArray[Any]:
        return self.random.standard_normal(shape)

    def pay(self, means: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(means + self.noise * self.random.standard_normal(len(means)))


class DriftingBandit(GaussianBandit):
    """Tests forgetting: after every pull, each mean takes a normal step of deviation `drift`."""

    def __init__(self, means: ArrayLike | None = None, *, drift: float = 0.05, **common: Any) -> None:
        super().__init__(means, **common)
        self.drift = _deviation("drift", drift)

    def pay(self, means: NDArray[Any]) -> NDArray[Any]:
        self.means = self.means + self.drift * self.random.standard_normal(self.means.shape)
        self.best_means = self.means.max(axis=1)
        return super().pay(means)


def _deviation(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return value
