"""Exact empowerment: the capacity of the channel from action sequences to end states (Klyubin et al. 2005)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, integer, positive

_MOST_ENTRIES = 20_000_000


def channel_capacity(channel: ArrayLike, tolerance: float = 1e-7) -> tuple[float, NumpyArray]:
    """The capacity in nats of P(output | input), [inputs, outputs], and the input distribution that reaches it.

    Blahut-Arimoto: with q = Σ w·P and D = KL(P ‖ q), set w ∝ w·exp(D). The capacity lies between Σ w·D
    and max D, and the rounds stop when those are within `tolerance`.
    """
    rows = checked_distributions("channel", channel, 2)
    tolerance = positive("tolerance", tolerance)
    rows = rows[:, rows.any(axis=0)]
    weights = np.full(len(rows), 1 / len(rows))
    negentropy = rel_entr(rows, 1).sum(axis=1)
    while True:
        divergences = negentropy - rows @ np.log(weights @ rows + 1e-300)
        if divergences.max() - weights @ divergences <= max(tolerance, 1e-12):
            return max(float(weights @ divergences), 0.0), weights
        weights = weights * np.exp(divergences - divergences.max())
        weights /= weights.sum()


def exact_empowerment(transitions: ArrayLike, horizon: int, tolerance: float = 1e-4) -> NumpyArray:
    """Each state's empowerment in nats, [S], over open-loop sequences of `horizon` actions.

    Args:
        transitions: [S, A, S].
    """
    model = checked_transitions(transitions)
    horizon = integer("horizon", horizon)
    states, actions, _ = model.shape
    capacities = []
    for ends in np.eye(states)[:, None]:
        for _ in range(horizon):
            if ends.size * actions > _MOST_ENTRIES:
                raise InputError(
                    f"A horizon of {horizon} gives too many distinct action sequences here. Lower it."
                )
            # Sequences that end alike are one input, so a deterministic world needs no more rows than states.
            reached = ends.any(axis=0)
            ends = np.unique(
                np.tensordot(ends[:, reached], model[reached], 1).reshape(-1, states).round(14), axis=0
            )
        capacities.append(channel_capacity(ends, tolerance)[0])
    return np.array(capacities)


def checked_distributions(name: str, probabilities: ArrayLike, axes: int) -> NumpyArray:
    """`probabilities` as floats, if it has `axes` axes and sums to 1 along the last."""
    try:
        array = np.asarray(probabilities, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers.") from None
    if array.ndim != axes or not array.size:
        raise InputError(f"{name} must have {axes} axes, none of them empty, not shape {array.shape}.")
    faulty = ~((array >= 0).all(axis=-1) & (np.abs(array.sum(axis=-1) - 1) < 1e-6))
    if faulty.any():
        raise InputError(
            f"{name}{np.argwhere(faulty)[0].tolist() or ''} must be probabilities that sum to 1."
        )
    return array


def checked_transitions(transitions: ArrayLike) -> NumpyArray:
    model = checked_distributions("transitions", transitions, 3)
    if model.shape[0] != model.shape[2]:
        raise InputError(f"transitions must be [state, action, successor], not {model.shape}.")
    return model
