"""Telling the task's reward from the bonus, in an env that `explore.wrap` has made."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from explore.boundary.infos import reached
from explore.core.arrays import NumpyArray
from explore.wrappers import EXTRINSIC, INTRINSIC, find_wrappers
from explore_agents.core.environments import AnyVectorEnv


class Rewards(NamedTuple):
    """Each is [N]. The task's part, at the wrapper's `extrinsic_coef`, and the bonus add up to the env's reward."""

    extrinsic: NumpyArray
    """As it was beneath the bonus."""
    task: NumpyArray
    """That, and whatever wrappers outside the bonus have added or taken."""
    bonus: NumpyArray | None


class RewardSplitter:
    def __init__(self, env: AnyVectorEnv) -> None:
        self._wrappers = find_wrappers(env)
        # They are asked directly where they can be, since behind a frame skip the info shows only one frame.
        if sum(wrapper.take_sums().shape[1] for wrapper in self._wrappers) != env.num_envs:
            self._wrappers = []
        self._warned = False

    def start(self) -> None:
        """Forget the rewards from before a reset."""
        for wrapper in self._wrappers:
            wrapper.take_sums()

    def split(self, reward: NumpyArray, info: Any) -> Rewards:
        if self._wrappers:
            extrinsic, bonus = np.hstack([wrapper.take_sums() for wrapper in self._wrappers])
            weight = self._wrappers[0].extrinsic_coef
        elif (bonus := reached(info, INTRINSIC, len(reward))) is not None and (
            extrinsic := reached(info, EXTRINSIC, len(reward))
        ) is not None:
            extrinsic, bonus, weight = np.where(np.isnan(bonus), reward, extrinsic), np.nan_to_num(bonus), 1.0
        else:
            return Rewards(reward, reward, None)
        change = reward - (weight * extrinsic + bonus)
        change[np.abs(change) <= 1e-6 * (np.abs(weight * extrinsic) + np.abs(bonus))] = (
            0  # float32's rounding
        )
        if not self._wrappers and change.any() and not self._warned:
            self._warned = True
            warnings.warn(
                "The reward is not the sum of the two parts in the info, so the logged score misses any frames "
                "that a wrapper outside the bonus skips. Wrap the vector env, not each sub-env.",
                stacklevel=1,
            )
        if weight == 0:
            return Rewards(extrinsic, extrinsic, bonus + change)
        return Rewards(extrinsic, extrinsic + change / weight, bonus)
