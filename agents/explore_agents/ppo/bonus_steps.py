"""A rollout's steps as the bonus takes them, with observations at their full size."""

from collections.abc import Callable

import numpy as np

from explore.core.arrays import NumpyArray, map_tree
from explore.core.transitions import Transitions
from explore.spaces import Codec
from explore_agents.ppo.rollout import Rollout

_ATARI_STACK = 4 * 84 * 84  # bytes


class BonusSteps:
    """Holds a rollout for one call of the bonus. Observations larger than Atari's are scored in several calls.

    They then take no more memory than Atari's would. The bonus is still updated only after the last call.

    Args:
        unit: the size that beta="auto" aims at. It may jump between calls, and the last holds for all.
    """

    def __init__(
        self, score: Callable[..., NumpyArray], unit: Callable[[], float], observations: Codec, length: int
    ) -> None:
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in observations.leaves)
        self.bytes_per_row = 2 * min(size, _ATARI_STACK)
        self._score, self._length = score, max(1, length * min(size, _ATARI_STACK) // size)
        self._held = Rollout(self._length)
        self._unit = unit
        self._rewards: list[NumpyArray] = []

    def add(self, step: Transitions) -> None:
        if self._held.steps == self._length:
            self._rewards.append(self._score(Transitions(**self._held["steps"]), update=False) / self._unit())
            self._held.clear()
        self._held.add(steps=map_tree(lambda rows: rows[0], vars(step)))

    def rewards(self) -> NumpyArray:
        """[T, N], for every step since `clear`. Call it once."""
        last = self._score(Transitions(**self._held["steps"]))
        return np.concatenate([*(part * self._unit() for part in self._rewards), last])

    def clear(self) -> None:
        self._held.clear()
        self._rewards = []
