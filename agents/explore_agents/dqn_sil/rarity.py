"""How seldom training has been anywhere like this, such as in the same room of a game."""

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy
from explore.networks.layers import is_frame
from explore_agents.dqn_sil.settings import FIXED
from explore_agents.replay.buffer import ReplayBuffer


class Rarity:
    """A negative power of a kernel density estimate, from a sample of replay's frames. Without frames it is 1.

    A bonus that tells places apart finely goes on finding new ones in every old room, and so hardly prefers a new room.
    """

    def __init__(self, replay: ReplayBuffer, rng: np.random.Generator) -> None:
        self._replay, self._rng = replay, rng
        shapes = [tuple(ring.slots.shape[1:]) for ring in replay.frames.rings]
        self._leaf = next((leaf for leaf, shape in enumerate(shapes) if is_frame(shape)), None)
        self._sample: torch.Tensor | None = None

    def resample(self) -> None:
        replay = self._replay
        self._sample = None
        if self._leaf is not None and len(replay):
            steps = self._rng.integers(replay.ring.start, replay.ring.end, FIXED.rarity_sample)
            sample = self._coarse(replay.records["next_obs"][replay.whole(steps, self._rng) % replay.size])
            self._mean = sample.mean(dim=0)  # distances far from the origin would be lost in rounding
            self._sample = sample - self._mean
            self._bandwidth = FIXED.rarity_bandwidth * 2 * sample.var(dim=0).sum() + 1e-9

    def __call__(self, frames: NumpyArray) -> NumpyArray:
        """[...], for the frame numbers of some observations, [..., width]."""
        if self._sample is None:
            return np.ones(frames.shape[:-1], np.float32)
        distances = torch.cdist(self._coarse(frames.reshape(-1, frames.shape[-1])) - self._mean, self._sample)
        # Beyond the clamp, exp would make denormal numbers, which are slow.
        alike = (distances.square() / self._bandwidth).clamp(max=30).neg().exp().sum(dim=1)
        return to_numpy(((alike + 1) / len(self._sample)) ** -FIXED.rarity_power).reshape(frames.shape[:-1])

    def _coarse(self, frames: NumpyArray) -> torch.Tensor:
        assert self._leaf is not None
        newest = self._replay.frames.take(frames)[self._leaf][:, -1]
        return nn.functional.avg_pool2d(newest.float(), 3).flatten(1)
