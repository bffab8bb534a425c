"""The bonus of Never Give Up."""

from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.bonuses.embedding import EmbeddedBonus
from explore.bonuses.keys import Episodes
from explore.bonuses.rnd import RND
from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.options import Count, Real, checked_options
from explore.core.state import Stateful
from explore.core.transitions import Batch
from explore.kernels.neighbours import EpisodeNeighbours

_CLUSTER, _EPSILON, _FLOOR, _MOST_SIMILAR = 0.008, 1e-4, 0.001, 8.0


def episodic_novelty(squared_distances: NumpyArray) -> NumpyArray:
    """1/s with s = √ΣK + 0.001, or 0 if s > 8, from [B, k] squared distances in units of their mean."""
    kernels = _EPSILON / (np.maximum(squared_distances - _CLUSTER, 0) + _EPSILON)
    similarity = np.sqrt(kernels.sum(axis=1)) + _FLOOR
    return np.where(similarity > _MOST_SIMILAR, 0.0, 1 / similarity)


class NGU(EmbeddedBonus):
    """b = (novelty of φ(s′) in this episode) × clip(1 + z, 1, L), with z RND's error as a z-score (Badia et al. 2020).

    The first factor is about 1/√(the visits among the k nearest embeddings). The statistics of both move only
    in `update`. The width of φ is 32. Default beta: 0.1, after normalising.

    Args:
        neighbours: k.
        largest_factor: L. At 1 the bonus is episodic alone, and RND is not run.
        memory_size: the most steps of an episode that are kept; the oldest are dropped.
    """

    name = "ngu"
    default_beta = 0.1
    episodic = True
    usual_widths = (32, 32)
    stateful = ("episodes", "memory", "distances", "rnd", "errors")

    @checked_options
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
        self.episodes, self.memory = Episodes(), EpisodeNeighbours(self.width, memory_size)
        self.distances, self.errors = _Statistics(), _Statistics()
        common.pop("width", None)
        common["reading"] = self.observations.reading
        self.rnd = RND(observation_space, action_space, width=128, **common)
        self.rnd.features.codec = self.observations  # whose ranges are the ones that get measured

    def visit(self, batch: Batch) -> Array:
        obs, _, next_obs = self.pack(batch, keep=True)
        opens, _ = self.episodes.advance(batch)
        opening = to_tensor(np.flatnonzero(opens), self.device)
        embedded = to_numpy(
            self.embed(
                [torch.cat([ends, starts[opening]]) for starts, ends in zip(obs, next_obs, strict=True)]
            )
        )
        reached, starts = embedded[: len(batch)], np.zeros((len(batch), self.width), np.float32)
        starts[opens] = embedded[len(batch) :]
        nearest = self.memory.add(reached, batch.env, opens, starts, batch.num_envs, self.neighbours).astype(
            float
        )
        self.distances.add(nearest[np.isfinite(nearest)])
        return np.asarray(
            episodic_novelty(nearest / max(self.distances.mean, 1e-6)) * self._lifelong_factor(batch)
        )

    def update(self) -> dict[str, float]:
        self.distances.publish()
        self.errors.publish()
        return super().update() | self.rnd.update()

    def _lifelong_factor(self, batch: Batch) -> NumpyArray | float:
        if self.largest_factor == 1:
            return 1.0
        errors = to_numpy(self.rnd.visit(batch)).astype(float)
        if (
            not self.rnd.standardise.count
        ):  # errors on inputs that are not yet standardised would skew the rest
            return 1.0
        self.errors.add(errors)
        return np.asarray(1 + (errors - self.errors.mean) / self.errors.deviation).clip(
            1, self.largest_factor
        )


class _Statistics(Stateful):
    """The mean and deviation of all values up to the latest `publish`. Before that, 1 and infinity."""

    stateful = ("sums", "mean", "deviation")

    def __init__(self) -> None:
        self.sums, self.mean, self.deviation = np.zeros(3), 1.0, np.inf

    def add(self, values: NumpyArray) -> None:
        self.sums += len(values), values.sum(), np.square(values).sum()

    def publish(self) -> None:
        count, total, squares = self.sums.tolist()
        if count:
            self.mean = total / count
            self.deviation = max(squares / count - self.mean**2, 1e-30) ** 0.5
