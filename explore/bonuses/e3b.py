"""Exploration via elliptical episodic bonuses."""

from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.embedding import EmbeddedBonus
from explore.bonuses.keys import Episodes
from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.bonus import DeviceVisit, since_format_5
from explore.core.options import Count, Real, checked
from explore.core.state import State
from explore.core.transitions import Batch
from explore.kernels.compiler import kernel, run_in_threads


class E3B(EmbeddedBonus):
    """b = φ(s′)ᵀC⁻¹φ(s′), with C = λI + Σφφᵀ over the episode's earlier steps (Henaff et al. 2022).

    φ has length 1, so unrelated states get 1/(their visits + λ). An episode's first step gets 0.
    The width of φ is 128 with frames and otherwise 64. Default beta: 0.02, after normalising.

    Args:
        ridge: λ.
    """

    name = "e3b"
    default_beta = since_format_5(0.02, before=0.1)
    episodic = has_fast_paths = True
    usual_widths = (64, 128)
    stateful = ("episodes", "inverses")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        ridge: Annotated[Real, Field(ge=1e-6)] = 0.1,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        checked("width", self.width, Annotated[Count, Field(ge=2, le=4096)])  # each env keeps its square
        self.ridge, self.episodes = ridge, Episodes()
        self.inverses: Array = np.zeros((0, self.width, self.width))
        """Each env's C⁻¹, in float64: each step takes a small difference of large numbers."""

    def visit(self, batch: Batch) -> Array:
        embedded = to_numpy(self.embed(self.pack(batch, keep=True).next_obs)).astype(float) / self.width**0.5
        opens, _ = self.episodes.advance(batch)
        self.inverses = to_numpy(self.inverses)
        if len(self.inverses) != batch.num_envs:
            self.inverses = np.zeros((batch.num_envs, self.width, self.width))
        bonuses = np.empty(len(batch))
        steps = embedded, batch.env, opens, bonuses
        run_in_threads(
            ellipses, self.inverses, self.ridge, *steps, parts=batch.num_envs, elements=embedded.size
        )
        return bonuses

    def visit_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> DeviceVisit:
        """The matrices move to the device, and stay until the host needs them."""
        phi = self.embed(self.pack(batch, keep=True).next_obs).double() * valid[:, None] / self.width**0.5
        if len(self.inverses) != batch.num_envs:
            self.inverses = np.zeros((batch.num_envs, self.width, self.width))
            self.episodes.current = np.zeros(batch.num_envs, np.int64)
        if not self.episodes.current.all():  # some env has had no valid step yet
            first = first | to_tensor(self.episodes.current == 0, self.device)
            self.episodes.current = np.arange(1, batch.num_envs + 1)
        blank = torch.eye(self.width, dtype=torch.float64, device=self.device) / self.ridge
        inverses = torch.where(first[:, None, None], blank, to_tensor(self.inverses, self.device))
        w = inverses @ phi[:, :, None]
        bonuses: torch.Tensor = phi[:, None] @ w
        self.inverses = inverses.baddbmm_(w / (1 + bonuses), w.mT, alpha=-1)
        return DeviceVisit(bonuses.flatten().float().where(~first, 0))

    def state_dict(self) -> State:
        self.inverses = to_numpy(self.inverses)
        return super().state_dict()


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
