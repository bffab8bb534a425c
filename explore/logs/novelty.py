"""Pictures of what a bonus found most novel."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.logs.drawing import heat, tiled

_SHOWN = 6


class NovelFrames:
    """Keeps the most novel frame of each of the most novel calls since the last picture.

    One frame per call, because neighbouring frames are nearly the same.
    """

    def __init__(self, bonus: Bonus) -> None:
        self._bonus = bonus
        self._best: list[tuple[float, list[torch.Tensor]]] = []

    def add(self, next_obs: Tree, raw: NumpyArray, valid: NumpyArray) -> None:
        bonuses = np.where(valid, raw, -np.inf)
        # A rollout has many steps in one call, so each env offers its best.
        envs = np.argsort(-bonuses.max(axis=0))[: min(_SHOWN, len(bonuses))]
        for env, time in zip(envs, bonuses.argmax(axis=0)[envs], strict=True):
            if valid[time, env] and (len(self._best) < _SHOWN or bonuses[time, env] > self._best[-1][0]):
                arrays = [
                    to_tensor(array[time, env]).clone() for array in self._bonus.observations.split(next_obs)
                ]
                self._best = sorted([*self._best, (bonuses[time, env], arrays)], key=lambda kept: -kept[0])[
                    :_SHOWN
                ]

    def paint(self) -> dict[str, NumpyArray]:
        if not self._best:
            return {}
        codec, image = self._bonus.observations, self._bonus.observations.images[0]
        arrays = [
            np.stack([to_numpy(part) for part in parts])
            for parts in zip(*(arrays for _, arrays in self._best), strict=True)
        ]
        self._best = []
        frames = to_numpy(image.newest_in_colour(to_tensor(arrays[codec.leaves.index(image)])))
        planes = frames if frames.shape[1] == 3 else frames[:, :1].repeat(3, axis=1)
        pictures = {"novelty/frames": tiled(list(planes.transpose(0, 2, 3, 1)))}
        for tag, maps in self._bonus.maps(codec.join(arrays)).items():
            pictures[tag] = tiled([heat(each) for each in maps])
        return pictures
