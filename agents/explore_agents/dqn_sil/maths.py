"""DQN-SIL's formulas, as pure functions."""

import numpy as np

from explore.core.arrays import NumpyArray

_MOST_NOVELTY = 10.0
_NEGLIGIBLE = 0.005  # of the largest return


def novelty(bonus: NumpyArray, mean: float, mean_size: float) -> NumpyArray:
    """How far a bonus is above the recent mean, in units of its mean size: clip((b − b̄)/mean|b|, 0, 10).

    Known places then give nothing, so there is no gain in merely staying alive among them.
    """
    return np.asarray(((bonus - mean) / max(mean_size, 1e-30)).clip(0, _MOST_NOVELTY))


def advantage_learning(returns: NumpyArray, best: NumpyArray, taken: NumpyArray, alpha: float) -> NumpyArray:
    """G − α·(max Q − Q(a)), which widens the gap below the best action (Baird 1999).

    A return that beat max Q is left as it is.
    """
    return np.asarray(returns - alpha * (best - taken) * (returns < best))


def imitation_weights(returns: NumpyArray, values: NumpyArray, margin: float) -> NumpyArray:
    """clip((G − V + m·|V| − ε)/(m·|V| + ε), 0, 2): self-imitation's (G − V)₊ (Oh et al. 2018), made relative.

    A step that kept pace with V gets about 1. One that lost the share m of it, by waiting or by
    dying, gets 0, and so does one that leads to no reward at all.
    """
    slack = margin * np.abs(values)
    return np.asarray(((returns - values + slack - _NEGLIGIBLE) / (slack + _NEGLIGIBLE)).clip(0, 2))
