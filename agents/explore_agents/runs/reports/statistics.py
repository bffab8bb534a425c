"""Summaries over seeds that one lucky run cannot sway (Agarwal et al. 2021)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from explore.core.arrays import NumpyArray

_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: NumpyArray
    low: NumpyArray
    high: NumpyArray


def interquartile_mean(runs: ArrayLike) -> Estimate:
    """The mean over the first axis without its best and worst quarter, and a 95% percentile bootstrap interval."""
    values = np.asarray(runs, float)
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    low, high = np.percentile(_middle_mean(values[picks]), [2.5, 97.5], axis=0)
    return Estimate(_middle_mean(values), low, high)


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The chance that a run of `first` scores above one of `second`, a tie counting half, with its 95% interval."""
    wins = (1 + np.sign(np.subtract.outer(np.asarray(first, float), np.asarray(second, float)))) / 2
    random = np.random.default_rng(0)
    rows, columns = (random.multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n for n in wins.shape)
    low, high = np.percentile(((rows @ wins) * columns).sum(axis=1), [2.5, 97.5])
    return Estimate(wins.mean(), low, high)


def _middle_mean(values: NumpyArray) -> NumpyArray:
    """NaN where any run has no value. SciPy's `trim_mean` agrees, but one NaN makes it loop in Python."""
    ordered, cut = np.sort(values, axis=0), len(values) // 4
    return np.where(np.isnan(ordered[-1]), np.nan, ordered[cut : len(values) - cut].mean(axis=0))


def on_grid(curve: NumpyArray, grid: NumpyArray) -> NumpyArray:
    """A curve [points, 2] as its mean in the stretch up to each step of `grid`.

    A stretch with no point has the latest value before it, or NaN at the start.
    """
    stretch = np.searchsorted(grid, curve[:, 0]).clip(max=len(grid) - 1)
    sums, counts = (np.bincount(stretch, weights, len(grid)) for weights in (curve[:, 1], None))
    held = np.append(np.nan, curve[:, 1])[np.cumsum(counts)]
    return np.where(counts > 0, sums / np.maximum(counts, 1), held)
