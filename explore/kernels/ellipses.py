"""E3B's inverse covariances, updated a step at a time."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel


@kernel
def ellipses(
    worker: int, workers: int, inverses: NumpyArray, ridge: float,
    embedded: NumpyArray, envs: NumpyArray, opens: NumpyArray, bonuses: NumpyArray,
) -> None:  # fmt: skip
    """Sherman and Morrison's rule: with w = C⁻¹φ and b = φ·w, C⁻¹ loses wwᵀ/(1 + b)."""
    width = embedded.shape[1]
    w = np.empty(width)
    for env in range(worker, len(inverses), workers):  # one env at a time, so that its matrix stays in cache
        inverse = inverses[env]
        for row in np.flatnonzero(envs == env):
            if opens[row]:
                inverse[:] = np.eye(width) / ridge
            phi, b = embedded[row], 0.0
            for i in range(width):
                total = 0.0
                for j in range(width):
                    total += inverse[i, j] * phi[j]
                w[i] = total
                b += total * phi[i]
            for i in range(width):
                share = w[i] / (1 + b)
                for j in range(width):
                    inverse[i, j] -= share * w[j]
            bonuses[row] = 0.0 if opens[row] else b
