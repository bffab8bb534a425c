"""NovelD: a bonus for crossing from familiar states to novel ones."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.bonuses.embedding import at_starts
from explore.bonuses.keys import Bins, EpisodeCounts, KeyFunction
from explore.bonuses.rnd import RND
from explore.core.arrays import Array, to_numpy
from explore.core.bonus import since_format_5
from explore.core.options import Flag, Share
from explore.core.transitions import Batch


class NovelD(RND):
    """b = max(e(s′) − α·e(s), 0), given on an episode's first visit to s′ (Zhang et al. 2021).

    e is the length of RND's error, not its square. Default beta: 0.02, after normalising.

    Args:
        alpha: α.
        key, batched, bins: what makes two states the same, as for `Count`. With no key, floats get 32 bins.
    """

    default_beta = since_format_5(0.02, before=0.1)
    episodic = True
    stateful = ("counts",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        alpha: Share = 0.5,
        key: KeyFunction | str | None = None,
        batched: Flag = False,
        bins: Bins | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.alpha = alpha
        self.counts = EpisodeCounts(self.observations, key, batched, bins)
        self.bins = self.counts.keys.bins

    def visit(self, batch: Batch) -> Array:
        first_visit = self.counts.add(batch) == 1
        networks = self.distillation
        obs = networks.features.pack(batch.obs)
        next_obs = networks.features.pack(batch.next_obs)
        after = networks.errors(next_obs, keep=True)
        before = at_starts(networks.errors, obs, next_obs, batch.env, after)
        left, reached = np.sqrt(self.width * to_numpy(torch.stack([before, after])))
        return np.asarray(np.maximum(reached - self.alpha * left, 0) * first_visit)

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.counts.keys.identity()
