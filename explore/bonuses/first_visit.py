"""A bonus for each state that is new to the episode."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.bonuses.keys import Bins, EpisodeCounts, KeyFunction
from explore.core.arrays import Array
from explore.core.bonus import Bonus, Reads
from explore.core.options import Flag
from explore.core.transitions import Batch


class FirstVisit(Bonus):
    """b = 1 on an episode's first visit to s′, and otherwise 0 (Henaff et al. 2023). Default beta: 0.005.

    Args:
        key, batched, bins: what makes two states the same, as for `Count`. With no key, floats get 32 bins.
    """

    default_beta = 0.005
    episodic = True
    stateful = ("counts",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        key: KeyFunction | str | None = None,
        batched: Flag = False,
        bins: Bins | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0 if key is None or bins is not None else None)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.counts = EpisodeCounts(self.observations, key, batched, bins)
        self.bins = self.counts.keys.bins

    def visit(self, batch: Batch) -> Array:
        return np.asarray(self.counts.add(batch) == 1, np.float32)

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.counts.keys.identity()
