"""Random encoders for efficient exploration."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.embedding import FixedEncoder
from explore.core.arrays import Array
from explore.core.bonus import Bonus, Reads
from explore.core.options import Count, checked
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import in_chunks
from explore.networks.training import RowBuffer

# One state's features vary by less than this share between batches. Normalising would magnify that noise.
_ROUNDING = 1e-5


class RE3(Bonus):
    """b = log(1 + the distance from y(s′) to its k-th nearest in memory), with y random and frozen (Seo et al. 2021).

    What was observed joins the memory at `update`, so no state is its own neighbour, and the bonus is 0
    before the first. Default beta: 0.1, after normalising.

    Args:
        neighbours: k.
        memory_size: the most states kept; the oldest are dropped. Time per step grows with it.
        encoder: a module whose output is used as y. A frozen copy is kept.
    """

    tensors = True
    default_beta = 0.1
    normalize_by_default = True
    stateful = ("encode", "waiting", "memory")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        neighbours: Count = 3,
        memory_size: Count = 20_000,
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=10.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.neighbours = neighbours
        size = checked("memory_size", memory_size, Annotated[Count, Field(ge=neighbours)])
        with seeded_weights(self.seed, "re3"):
            self.encode = FixedEncoder(self.observations, self.device, encoder)
        self.waiting, self.memory = RowBuffer(size, self.device), RowBuffer(size, self.device)

    def reward(self, batch: Batch) -> Array:
        return self._bonus(self.encode(batch.next_obs))

    def visit(self, batch: Batch) -> Array:
        points = self.encode(batch.next_obs)
        self.waiting.add([points])
        return self._bonus(points)

    def update(self) -> dict[str, float]:
        for rows in self.waiting.chunks(self.waiting.capacity):
            self.memory.add(rows)
        self.waiting.clear()
        return {}

    def _bonus(self, points: torch.Tensor) -> torch.Tensor:
        if len(self.memory) < self.neighbours:
            return points.new_zeros(len(points))
        [memory] = self.memory.rows()
        # A matrix product finds the neighbours. It rounds away small distances, so those are then taken directly.
        centre = memory.mean(dim=0)
        centred = memory - centre
        squares = centred.square().sum(dim=1)

        def distance(chunk: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            ranks = torch.addmm(squares, chunk[0] - centre, centred.T, alpha=-2)
            nearest = memory[ranks.topk(self.neighbours, largest=False, sorted=False).indices]
            distances = (nearest - chunk[0][:, None]).norm(dim=2).amax(dim=1)
            return [distances * (distances > _ROUNDING * chunk[0].norm(dim=1))]

        return in_chunks(distance, [points])[0].log1p()
