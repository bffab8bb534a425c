"""Returns and advantages, as pure functions on arrays that are time first."""

import numpy as np

from explore.arrays import NumpyArray


def n_step(
    rewards: NumpyArray, taken: NumpyArray, terminated: NumpyArray, gamma: float
) -> tuple[NumpyArray, NumpyArray]:
    """Σ γᵏ·r over the m steps taken, and the weight of the value after them: γᵐ, or 0 at a true end.

    Args:
        rewards: [n, B].
        taken: [n, B], False past the end of the episode or of what is known of it.
        terminated: [B], of the last step taken.
    """
    discounts = gamma ** np.arange(len(rewards))[:, None]
    return (discounts * rewards * taken).sum(axis=0), np.where(terminated, 0, gamma ** taken.sum(axis=0))


def lambda_returns(
    rewards: NumpyArray,
    discounts: NumpyArray,
    next_values: NumpyArray,
    taken: NumpyArray,
    trace: float,
    trace_if_better: float | None = None,
) -> NumpyArray:
    """G_t = r_t + γ_t·[(1 − λ)·V(s_{t+1}) + λ·G_{t+1}] (Peng and Williams 1996). All arrays are [T, B].

    Args:
        discounts: γ, or 0 where the step is terminal.
        taken: False for steps that no earlier return may run through. It bootstraps there instead.
        trace: λ.
        trace_if_better: λ where G_{t+1} is above V(s_{t+1}). A larger one carries good news back
            quickly, and blames the random actions that came later for bad news.
    """
    returns = np.asarray(rewards + discounts * next_values)
    for t in reversed(range(len(rewards) - 1)):
        surplus = (returns[t + 1] - next_values[t]) * taken[t + 1]
        weight = trace if trace_if_better is None else np.where(surplus > 0, trace_if_better, trace)
        returns[t] += discounts[t] * weight * surplus
    return returns
