"""Counts of coarse colour cells."""

from typing import Annotated, Any

import torch
from gymnasium import Space
from pydantic import Field
from torch.nn.functional import avg_pool2d

from explore.bonuses.counting import CountingBonus, KeyCounter, Megabytes
from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.bonus import Reads
from explore.core.options import Count


class BASS(CountingBonus):
    """b = 1/√N(f(s′)), this visit included (Tang et al. 2017). It takes one image. Default beta: 0.01.

    f cuts the newest frame into square cells, and gives each cell and colour min(B − 1, ⌊B·mean/255⌋).

    Args:
        cell: a cell's side in pixels. By default the paper's 20 on a 210-pixel screen, in proportion.
        levels: B.
        sketch_megabytes: count in this much memory, however many states come. Counts may then be too high.
    """

    default_beta = 0.01
    tensors = True
    stateful = ("counter.table",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        cell: Annotated[Count, Field(le=256)] | None = None,
        levels: Annotated[Count, Field(ge=2, le=256)] = 20,
        sketch_megabytes: Megabytes | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0, frames=True, only_images=True)  # the range is for actions
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.counter = KeyCounter(self, sketch_megabytes)
        self.image = image = self.observations.require_one_image("bass")
        self.cell = cell or max(1, round(max(image.height, image.width) * 20 / 210))
        self.levels = levels

    def state_keys(self, obs: Tree) -> NumpyArray:
        frames = self.image.newest_in_colour(to_tensor(self.observations.split(obs)[0]))
        sums = torch.cat([self._cell_sums(chunk) for chunk in frames.split(256)])
        areas = self._cell_sums(torch.ones_like(frames[:1]))  # cells at the far edges may be smaller
        return to_numpy((self.levels * sums // (255 * areas)).clamp_(max=self.levels - 1).flatten(1).byte())

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "cell": self.cell, "levels": self.levels}

    def _cell_sums(self, frames: torch.Tensor) -> torch.Tensor:
        """Whole numbers below 2**24, so float32 adds them exactly."""
        return avg_pool2d(frames.float(), self.cell, ceil_mode=True, divisor_override=1).long()
