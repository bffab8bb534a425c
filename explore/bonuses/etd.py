"""Episodic novelty through temporal distance."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.embedding import Embedding
from explore.bonuses.keys import Episodes
from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.bonus import Bonus, Reads
from explore.core.options import Count, Real, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.kernels.neighbours import EpisodeNeighbours
from explore.networks.layers import in_chunks, mlp
from explore.networks.training import POOL_STATE, Epochs, Trainer

_LEAST_HISTORY = 256  # steps of each env that is trained on


def temporal_distances(origins: torch.Tensor, goals: torch.Tensor) -> torch.Tensor:
    """[X, Y]: d(x, y) = maxᵢ (uₓ − u_y)ᵢ⁺ + ‖wₓ − w_y‖, where u and w are the halves of an embedding."""
    half = origins.shape[1] // 2
    one_way = (origins[:, None, :half] - goals[:, :half]).max(dim=2).values.relu()
    return one_way + torch.cdist(origins[:, half:], goals[:, half:])


def geometric_gaps(longest: NumpyArray, gamma: float, rng: np.random.Generator) -> NumpyArray:
    """Gaps from 1 to `longest`, each with a chance in proportion to γ^gap; 0 where that is the longest."""
    tails = 1 - rng.random(len(longest)) * (1 - gamma**longest)
    return np.minimum(1 + np.log(tails) / math.log(gamma), longest).astype(int)


class ETD(Bonus):
    """b = the least temporal distance d(s, s′) from any earlier state s of the episode (Jiang et al. 2025).

    d is learned by telling which later state belongs to which earlier one. Noise does not help with that, so d
    comes to ignore it. Default beta: 0.02, after normalising.

    Args:
        gamma: a later state is t steps on with a chance in proportion to γᵗ.
        width: the length of the embedding.
        memory_size: the most steps of an episode that are kept; the oldest are dropped.
        pool_size: pairs of states are drawn from this many recent steps.
        pairs: in a minibatch. Each is compared with all the others, so the cost grows with the square.
        learning_rate, epochs, precision, encoder: as for `ICM`.
    """

    default_beta = 0.02
    episodic = normalize_by_default = tensors = True
    stateful = (*POOL_STATE, "embedding", "potential", "episodes", "memory")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gamma: Annotated[Real, Field(gt=0, lt=1)] = 0.99,
        width: Annotated[Width, Field(ge=2)] = 64,
        memory_size: Count = 5000,
        pool_size: Count = 8192,
        learning_rate: Weight = 1e-3,
        pairs: Annotated[Count, Field(ge=2, le=1024)] = 128,
        epochs: Epochs = 1,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=math.inf, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.gamma, self.episodes = gamma, Episodes()
        self.memory = EpisodeNeighbours(width, memory_size, one_way_axes=width // 2)
        with seeded_weights(self.seed, "etd"):
            self.embedding = Embedding(
                self.observations, self.device, width, (width, width), encoder, layer_norm=False
            )
            self.potential = mlp([width, 64, 1], last_gain=0.1)
        networks = nn.ModuleList([self.embedding.network, self.potential])
        self.trainer = Trainer(
            self, networks, learning_rate, pairs, epochs, pool_size, pool_size, precision=precision
        )

    def visit(self, batch: Batch) -> Array:
        obs, next_obs = self.embedding.pack(batch.obs), self.embedding.pack(batch.next_obs)
        opens, episodes = self.episodes.advance(batch)
        # Among many envs, the pool would hold too few steps of each to show what lies far apart.
        kept = np.flatnonzero(batch.env * _LEAST_HISTORY < self.trainer.pool.capacity)
        rows, opening = to_tensor(kept, self.device), to_tensor(np.flatnonzero(opens), self.device)
        self.trainer.buffer.add([*(leaf[rows] for leaf in next_obs), to_tensor(episodes[kept], self.device)])
        both = [torch.cat([ends, starts[opening]]) for starts, ends in zip(obs, next_obs, strict=True)]
        nearest = self.memory.add(to_numpy(self.embed(both)), batch.env, opens, batch.num_envs, k=1)
        return nearest[:, 0]

    def embed(self, packed: Sequence[torch.Tensor]) -> torch.Tensor:
        with self.trainer.computing():
            return in_chunks(lambda chunk: [self.embedding(chunk)], packed)[0]

    def update(self) -> dict[str, float]:
        for *states, _ in self.trainer.new_rows():
            self.embedding.add_statistics(states)
        return self.trainer.fit(self.losses, self.minibatches())

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        """States from the pool, followed by a later state of each one's episode."""
        trainer, pool = self.trainer, self.trainer.pool
        pool.add(trainer.buffer.take(trainer.buffer.slots_in_order()))
        slots = pool.slots_in_order()
        episodes = to_numpy(pool.rows()[-1])
        slots = slots[np.argsort(episodes[slots], kind="stable")]
        episodes = episodes[slots]
        for _ in range(trainer.steps_due):
            earlier = trainer.random.integers(len(slots), size=trainer.batch_size)
            last = np.searchsorted(episodes, episodes[earlier], side="right") - 1
            later = earlier + geometric_gaps(last - earlier, self.gamma, trainer.random)
            yield pool.take(slots[np.append(earlier, later)])[:-1]

    def losses(self, states: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """InfoNCE in both directions, on c(y) − d(x, y). The potential c takes up how common y is."""
        origins, goals = self.embedding(states).chunk(2)
        logits = self.potential(goals).T - temporal_distances(origins, goals)
        matches = logits.log_softmax(dim=0).diagonal() + logits.log_softmax(dim=1).diagonal()
        return {"etd": -matches.mean() / 2}
