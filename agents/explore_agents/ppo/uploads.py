"""Frames go to a GPU once, as uint8, and serve the policy and the bonus from there."""

import dataclasses

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, to_tensor
from explore.core.transitions import Transitions


class Uploads:
    """With no `device`, everything stays as the env gave it."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._source: Tree = None
        self._resident: Tree = None

    def obs(self, obs: Tree) -> Tree:
        """`obs` with its frames on the device. The same arrays are not uploaded twice in a row."""
        if self._device is None:
            return obs
        same: list[bool] = []
        if self._source is not None:
            map_tree(lambda new, old: same.append(new is old), obs, self._source)
        if not (same and all(same)):
            self._source, self._resident = obs, map_tree(self._upload, obs)
        return self._resident

    def transitions(self, step: Transitions, done: NumpyArray, obs_now: Tree) -> Transitions:
        """The step just taken from the latest `obs`. Only an ended episode's last frames are not in `obs_now`."""
        if self._device is None:
            return step
        before = map_tree(lambda rows: rows[None], self._resident)

        def successors(now: Array, true: NumpyArray) -> Array:
            if isinstance(now, np.ndarray):
                return true
            if done.any():
                now = now.index_copy(
                    0, to_tensor(np.flatnonzero(done), self._device), to_tensor(true[0, done], self._device)
                )
            return now[None]

        return dataclasses.replace(
            step, obs=before, next_obs=map_tree(successors, self.obs(obs_now), step.next_obs)
        )

    def _upload(self, array: NumpyArray) -> Array:
        """Other leaves are small, and checking them on the device would make the host wait."""
        return to_tensor(array, self._device) if array.dtype == np.uint8 and array.ndim > 2 else array
