"""The bonus of Never Give Up."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.embedding import EmbeddedBonus
from explore.bonuses.keys import Episodes
from explore.bonuses.rnd import Distillation
from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.bonus import since_format_5
from explore.core.options import Count, Real
from explore.core.state import restore
from explore.core.transitions import Batch
from explore.kernels.neighbours import EpisodeNeighbours
from explore.networks.statistics import Moments

_CLUSTER, _EPSILON, _FLOOR, _MOST_SIMILAR = 0.008, 1e-4, 0.001, 8.0


def episodic_novelty(squared_distances: NumpyArray) -> NumpyArray:
    """1/s with s = √ΣK + 0.001, or 0 if s > 8, from [B, k] squared distances in units of their mean."""
    kernels = _EPSILON / (np.maximum(squared_distances - _CLUSTER, 0) + _EPSILON)
    similarity = np.sqrt(kernels.sum(axis=1)) + _FLOOR
    return np.where(similarity > _MOST_SIMILAR, 0.0, 1 / similarity)


class _Published(NamedTuple):
    """The means of distances and of RND's errors, and the deviation of those, as of the latest update."""

    distance: float = 1.0
    error: float = 1.0
    deviation: float = np.inf


class NGU(EmbeddedBonus):
    """b = (novelty of φ(s′) in this episode) × clip(1 + z, 1, L), with z RND's error as a z-score (Badia et al. 2020).

    The first factor is about 1/√(the visits among the k nearest embeddings). The statistics of both move only
    in `update`. The width of φ is 32. Default beta: 0.02, after normalising.

    Args:
        neighbours: k.
        largest_factor: L. At 1 the bonus is episodic alone, and RND is not run.
        memory_size: the most steps of an episode that are kept; the oldest are dropped.
    """

    name = "ngu"
    default_beta = since_format_5(0.02, before=0.1)
    episodic = True
    usual_widths = (32, 32)
    stateful = ("episodes", "memory", "distances", "rnd", "errors", "published")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        neighbours: Annotated[Count, Field(le=1000)] = 10,
        largest_factor: Annotated[Real, Field(ge=1)] = 5.0,
        memory_size: Count = 5000,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.neighbours, self.largest_factor = neighbours, largest_factor
        self.episodes = Episodes()
        self.memory = EpisodeNeighbours(self.width, memory_size)
        self.distances = Moments(())
        self.errors = Moments(())
        self.published = _Published()
        sizes = self.trainer.batch_size, self.trainer.epochs, self.trainer.buffer.capacity
        options = common.get("learning_rate"), common.get("precision", "fp32"), common.get("encoder")
        self.rnd = Distillation(self, None, 128, *options, *sizes)

    def visit(self, batch: Batch) -> Array:
        obs, _, next_obs = self.pack(batch, keep=True)
        opens, _ = self.episodes.advance(batch)
        opening = to_tensor(np.flatnonzero(opens), self.device)
        both = [torch.cat([ends, starts[opening]]) for starts, ends in zip(obs, next_obs, strict=True)]
        embedded = to_numpy(self.embed(both))
        nearest = self.memory.add(embedded, batch.env, opens, batch.num_envs, self.neighbours).astype(float)
        self.distances.add(nearest[np.isfinite(nearest)])
        novelty = episodic_novelty(nearest / max(self.published.distance, 1e-6))
        return np.asarray(novelty * self._lifelong_factor(batch))

    def update(self) -> dict[str, float]:
        if self.distances.count:
            self.published = self.published._replace(distance=float(self.distances.mean))
        if self.errors.count:
            deviation = max(float(self.errors.variance), 1e-30) ** 0.5
            self.published = self.published._replace(error=float(self.errors.mean), deviation=deviation)
        return super().update() | self.rnd.fit()

    def from_format_2(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its statistics were a count, a sum and a sum of squares, beside what was published of them."""
        changed: dict[str, Any] = {}
        for name in ("distances", "errors"):
            count, total, squares = restore(None, state[name]["sums"]).tolist()
            mean = total / max(count, 1)
            changed[name] = {"count": int(count), "mean": mean, "variance": squares / max(count, 1) - mean**2}
        published = state["distances"]["mean"], state["errors"]["mean"], state["errors"]["deviation"]
        return {**state, **changed, "published": published}

    def _lifelong_factor(self, batch: Batch) -> NumpyArray | float:
        if self.largest_factor == 1:
            return 1.0
        errors = to_numpy(self.rnd.of_successors(batch, keep=True)).astype(float)
        if not self.rnd.standardise.count:  # errors on unstandardised inputs would skew the rest
            return 1.0
        self.errors.add(errors)
        z_scores = (errors - self.published.error) / self.published.deviation
        return np.asarray(1 + z_scores).clip(1, self.largest_factor)
