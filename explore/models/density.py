"""The density models that pseudo-counts come from."""

from abc import ABC, abstractmethod

import numpy as np

from explore.core.arrays import NumpyArray, Tree
from explore.core.state import Stateful


class DensityModel(Stateful, ABC):
    """A model of how probable each observation is, which learns from one at a time.

    Name in `stateful` the attributes to save.
    """

    @abstractmethod
    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        """Learn from a batch in order. Returns log ρ and log ρ′: [B], just before and just after each row."""

    @abstractmethod
    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        """What `learn` would return for each row alone. Must change nothing."""


def pseudo_counts(gain: NumpyArray, log_after: NumpyArray) -> NumpyArray:
    """N̂ = ρ(1 − ρ′)/(ρ′ − ρ) = (1 − ρ′)/expm1(PG), from Bellemare et al. 2016, equation 2.

    `gain` is PG = log ρ′ − log ρ. Where it is not positive the model had nothing to learn, and N̂ is
    infinite. The second form never takes exp(log ρ), which underflows for any image.
    """
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        return np.where(gain > 0, np.abs(np.expm1(log_after)) / np.expm1(gain), np.inf)
