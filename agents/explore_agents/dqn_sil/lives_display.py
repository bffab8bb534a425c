"""Finding the pixels that show how many lives are left."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful

_MOST_LIVES = 8
_FRAMES_JUDGED = 25_000
_EXPLAINED = 0.7


class LivesDisplay(Stateful):
    """Those pixels whose variance is mostly explained by the number of lives lost.

    A network that sees them learns a way that was found with five lives left for five lives alone.
    """

    stateful = ("counts", "sums", "squares")

    def __init__(self, envs: int, shape: tuple[int, ...]) -> None:
        self.counts = np.zeros(_MOST_LIVES)
        self.sums, self.squares = np.zeros((_MOST_LIVES, *shape)), np.zeros(shape)
        self._lost = np.zeros(envs, np.int64)

    @property
    def settled(self) -> bool:
        return bool(self.counts.sum() >= _FRAMES_JUDGED)

    def add(self, frames: NumpyArray, first: NumpyArray, life_lost: NumpyArray) -> None:
        """Note a frame of each env, and the step that led to it."""
        self._lost = np.minimum(self._lost * ~first + life_lost, _MOST_LIVES - 1)
        groups, pixels = np.eye(_MOST_LIVES)[self._lost], frames.astype(float)
        self.counts += groups.sum(axis=0)
        self.sums += np.tensordot(groups, pixels, axes=(0, 0))
        self.squares += np.square(pixels).sum(axis=0)

    def pixels(self) -> NumpyArray:
        """A mask, shaped as a frame is."""
        of_the_mean = np.square(self.sums.sum(axis=0)) / max(self.counts.sum(), 1)
        between = np.tensordot(1 / self.counts.clip(1), np.square(self.sums), axes=1) - of_the_mean
        return np.asarray(between > _EXPLAINED * (self.squares - of_the_mean) + 1)  # the 1 is for rounding
