"""The information-theoretic policy of Still and Precup 2012."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, rel_entr

from explore.bonuses.capacity import checked_distributions, checked_transitions
from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, number, positive

_MOST_ROUNDS = 100_000


def still_precup_policy(
    q: ArrayLike,
    transitions: ArrayLike,
    states: ArrayLike | None = None,
    *,
    alpha: float = 1.0,
    cost: float = 1.0,
) -> NumpyArray:
    """The policy [S, A] that maximises I(S, A; S′) + α·E[Q] − λ·I(S; A): curious, greedy and simple.

    It obeys π(a|s) ∝ p(a)·exp((D + αQ)/λ), with D = KL(P(·|s, a) ‖ p(s′)). Iterating that can oscillate,
    so each round takes π ∝ [π·p(a)^λ·exp(D + αQ)]^(1/(1 + λ)), which has the same fixed points.

    Args:
        q: [S, A].
        transitions: [S, A, S].
        states: p(s), [S]. By default uniform.
        cost: λ.
    """
    model, values = checked_transitions(transitions), np.asarray(q, float)
    uniform = np.full(len(model), 1 / len(model))
    weights = uniform if states is None else checked_distributions("states", states, 1)
    if values.shape != model.shape[:2] or len(weights) != len(model) or not np.isfinite(values).all():
        raise InputError(
            f"q must be finite and {model.shape[:2]}, and states must have {len(model)} entries."
        )
    alpha, cost = number("alpha", alpha, low=0), positive("cost", cost)
    log_policy = np.full(values.shape, -np.log(values.shape[1]))
    for _ in range(_MOST_ROUNDS):
        policy = np.exp(log_policy)
        joint = weights[:, None] * policy
        surprise = rel_entr(model, np.einsum("sa,sat->t", joint, model) + 1e-300).sum(axis=2)
        logits = log_policy + cost * np.log(joint.sum(axis=0) + 1e-300) + surprise + alpha * values
        log_policy = log_softmax(logits / (1 + cost), axis=1)
        if np.abs(np.exp(log_policy) - policy).max() < 1e-10:
            break
    return np.asarray(np.exp(log_policy))
