"""Choosing actions from their values, [B, K] to [B]. Bandits, tabular learners and DQN share these."""

import numpy as np

from explore.arrays import NumpyArray
from explore.kernels.compiler import kernel


def greedy(values: NumpyArray, random: np.random.Generator) -> NumpyArray:
    """The largest value, with ties broken uniformly."""
    return _pick_among_best(np.asarray(values, np.float64), random.random(len(values)))


def epsilon_greedy(
    values: NumpyArray, epsilon: float | NumpyArray, random: np.random.Generator
) -> NumpyArray:
    """Every action has chance ε/K, and the best share the rest."""
    rows, actions = values.shape
    return np.where(
        random.random(rows) < epsilon, random.integers(actions, size=rows), greedy(values, random)
    )


@kernel
def _pick_among_best(values: NumpyArray, draws: NumpyArray) -> NumpyArray:
    chosen = np.zeros(len(values), np.int64)
    for row in range(len(values)):
        best, ties = values[row].max(), 0
        for value in values[row]:
            ties += value == best
        skip = int(draws[row] * ties)
        for action, value in enumerate(values[row]):
            if value == best:
                chosen[row] = action
                if skip == 0:
                    break
                skip -= 1
    return chosen
