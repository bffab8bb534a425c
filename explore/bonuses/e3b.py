"""Exploration via elliptical episodic bonuses."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.arrays import Array, NumpyArray, to_numpy
from explore.bonuses.embedded import EmbeddedBonus
from explore.errors import integer, number
from explore.kernels.compiler import kernel, run_in_threads
from explore.models.episodes import Episodes
from explore.transitions import Batch


class E3B(EmbeddedBonus):
    """b = φ(s′)ᵀC⁻¹φ(s′), with C = λI + Σφφᵀ over the episode's earlier steps (Henaff et al. 2022).

    φ has length 1, so unrelated states are paid 1/(their visits + λ). An episode's first step pays 0.
    The width of φ is 128 with frames and otherwise 64. Default beta: 0.1, after normalising.

    Args:
        ridge: λ.
    """

    name = "e3b"
    default_beta = 0.1
    episodic = True
    usual_widths = (64, 128)
    stateful = ("episodes", "inverses")

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], *, ridge: float = 0.1, **common: Any
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        integer("width", self.width, 2, 4096)  # each env keeps a matrix of this size squared
        self.ridge = number("ridge", ridge, low=1e-6)
        self.episodes = Episodes()
        self.inverses = np.zeros((0, self.width, self.width))
        """Each env's C⁻¹, in float64: each step takes a small difference of large numbers."""

    def visit(self, batch: Batch) -> Array:
        embedded = to_numpy(self.embed(self.pack(batch, keep=True)[2])).astype(float) / self.width**0.5
        opens, _ = self.episodes.advance(batch)
        if len(self.inverses) != batch.num_envs:
            self.inverses = np.zeros((batch.num_envs, self.width, self.width))
        paid = np.empty(len(batch))
        steps = embedded, batch.env, opens, paid
        run_in_threads(
            _ellipses, self.inverses, self.ridge, *steps, parts=batch.num_envs, elements=embedded.size
        )
        return paid


@kernel
def _ellipses(
    worker: int, workers: int, inverses: NumpyArray, ridge: float,
    embedded: NumpyArray, envs: NumpyArray, opens: NumpyArray, paid: NumpyArray,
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
            paid[row] = 0.0 if opens[row] else b
