"""Dividing a bonus by the running deviation of its discounted sum."""

import numpy as np

from explore.bonuses.composite import Composite
from explore.core.arrays import Array, NumpyArray
from explore.core.bonus import Bonus
from explore.core.transitions import Batch
from explore.models.return_scale import ReturnScale


class Normalized(Composite):
    """The part's bonus, divided by the running deviation of its sum discounted by `gamma`."""

    normalized = True
    stateful = ("scale",)

    def __init__(self, part: Bonus, gamma: float = 0.99) -> None:
        super().__init__(part)
        self.scale = ReturnScale(gamma)

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return self.scale.scale(rewards[0])

    def visit(self, batch: Batch) -> Array:
        rewards, valid = np.zeros(batch.shape), np.zeros(batch.shape, bool)
        rewards[batch.time, batch.env], valid[batch.time, batch.env] = self.observe_parts(batch)[0], True
        return batch.select(self.scale.advance(rewards, valid))
