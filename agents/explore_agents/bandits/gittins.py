"""The Gittins index of a Bernoulli arm."""

import math

import numpy as np

from explore.core.errors import number, positive
from explore.kernels.compiler import kernel

_LARGEST_GAMMA = 0.9999  # the work grows as 1/(1 − γ)²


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
    observe = a / (a + b)
    for _ in range(100):
        for wins in range(depth + 1):
            gain[wins] = max((a + wins) / (a + b + depth) - observe, 0.0) / (1 - gamma)
            time[wins] = (gain[wins] > 0) / (1 - gamma)
        for pulls in range(depth - 1, -1, -1):
            for wins in range(pulls + 1):
                p = (a + wins) / (a + b + pulls)
                going_on = p - observe + gamma * (p * gain[wins + 1] + (1 - p) * gain[wins])
                kept = going_on > 0 or pulls == 0
                time[wins] = kept * (1 + gamma * (p * time[wins + 1] + (1 - p) * time[wins]))
                gain[wins] = kept * going_on
        observe += gain[0] / time[0]
        if gain[0] / time[0] < 1e-9:
            break
    return observe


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
