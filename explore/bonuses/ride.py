"""Rewarding impact-driven exploration."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.bonuses.base.embedded import EmbeddedBonus
from explore.core.arrays import Array, to_numpy
from explore.core.transitions import Batch
from explore.models.episodes import EpisodeCounts
from explore.models.keys import KeyFunction


class RIDE(EmbeddedBonus):
    """b = ‖φ(s′) − φ(s)‖/√N(s′), with N the visits in this episode (Raileanu and Rocktäschel 2020).

    φ is trained as ICM's is. Default beta: 0.1, after normalising.

    Args:
        key, batched, bins: what N counts, as for `Count`. With no key, floats get 32 bins.
    """

    name = "ride"
    default_beta = 0.1
    episodic = True
    stateful = ("counts",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        key: KeyFunction | str | None = None,
        batched: bool = False,
        bins: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.counts = EpisodeCounts(self.observations, key, batched, bins)
        self.bins = self.counts.keys.bins

    def visit(self, batch: Batch) -> Array:
        visits = self.counts.add(batch)
        obs, _, next_obs = self.pack(batch, keep=True)
        before, after = self.embed_both(obs, next_obs, batch.env)
        return np.asarray(to_numpy((after - before).norm(dim=1)) / np.sqrt(visits))

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.counts.keys.identity()
