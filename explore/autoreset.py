"""The one place that knows how vector envs reset: it turns their output into true transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from numpy.typing import ArrayLike

from explore.arrays import NumpyArray, Tree, to_numpy
from explore.errors import InputError
from explore.spaces import Codec
from explore.transitions import Transitions


class StepDecoder:
    """Follows the resets and steps of N envs, and gives each step as [1, N] `Transitions`.

    Observations are copied, since an env may reuse its buffers, and reduced to their array leaves.

    Args:
        stale_autoreset: the env autoresets after an episode's end even if it was reset by hand since.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        num_envs: int,
        mode: AutoresetMode,
        *,
        stale_autoreset: bool = False,
    ) -> None:
        self.observations = Codec(observation_space, layout="vector", warn=False)
        self.actions = Codec(action_space, layout="vector", role="action")
        self.num_envs, self.mode, self._stale_autoreset = num_envs, mode, stale_autoreset
        self._obs: list[NumpyArray] = []
        self._first = np.ones(num_envs, bool)
        self._finished = np.zeros(num_envs, bool)
        self._game_starts: NumpyArray | None = None
        self._reward_count = np.zeros(num_envs, np.int64)

    @classmethod
    def for_env(cls, env: VectorEnv[Any, Any, Any]) -> "StepDecoder":
        base = env.unwrapped
        if getattr(base, "batch_size", base.num_envs) != base.num_envs:
            raise InputError(
                "With batch_size below num_envs, a row is not always the same env. Leave it at 0."
            )
        # ale-py writes its mode into metadata that all vector envs share, so the attribute comes first.
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        stale = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        spaces = env.single_observation_space, env.single_action_space
        return cls(*spaces, env.num_envs, AutoresetMode(mode), stale_autoreset=stale)

    @property
    def obs(self) -> Tree:
        """The observations that the next actions are chosen in."""
        return self.observations.join(self._obs)

    @property
    def first(self) -> NumpyArray:
        """Which of `obs` open an episode."""
        return self._first

    @property
    def resetting(self) -> NumpyArray:
        """Which envs will spend the next step on a reset, and ignore their action."""
        return self._finished

    def reset(self, obs: Tree, mask: NumpyArray | None = None) -> NumpyArray:
        """Note a reset of the envs in `mask` (by default, all). Returns which were reset."""
        arrays = self._copy(obs)
        restarted = np.ones(self.num_envs, bool)
        if mask is not None and self._obs:
            restarted = np.array(mask, bool)
            for new, old in zip(arrays, self._obs, strict=True):  # some envs ignore the mask and reset all
                restarted |= (new != old).reshape(self.num_envs, -1).any(axis=1)
        self._obs, self._game_starts = arrays, None
        self._first = self._first | restarted
        if not (self._stale_autoreset and self.mode is AutoresetMode.NEXT_STEP):
            self._finished = self._finished & ~restarted
        return restarted

    def checked_action(self, action: Tree) -> Tree:
        """A copy of `action`, for `step`. Call this first: a bad action hangs the Atari emulator."""
        if not self._obs:
            raise InputError("Call reset() before step().")
        arrays = self.actions.checked(action, (self.num_envs,), "action")
        return self.actions.join([np.array(to_numpy(array))[None] for array in arrays])

    def step(
        self, action: Tree, obs: Tree, ended: NumpyArray, info: Mapping[str, Any], reward: ArrayLike = 0.0
    ) -> Transitions:
        """Note a step. `action` comes from `checked_action`, and `ended` is terminated or truncated."""
        self._check_atari_restarts(ended, info)
        arrays = successors = self._copy(obs)
        valid, first = ~self._finished, self._first & ~self._finished
        if self.mode is AutoresetMode.SAME_STEP:
            if ended.any():
                successors = self._with_final_obs(arrays, ended, info)
            self._first = ended.copy()
        else:
            self._first = self._finished
            self._finished = ended & valid if self.mode is AutoresetMode.NEXT_STEP else ended | self._finished
        before, self._obs = self._obs, arrays
        self._reward_count = self._reward_count * ~first + np.greater(reward, 0)
        states = self._one_step(before), action, self._one_step(successors)
        return Transitions(*states, first[None], valid[None], self._reward_count[None])

    def _with_final_obs(
        self, arrays: list[NumpyArray], ended: NumpyArray, info: Mapping[str, Any]
    ) -> list[NumpyArray]:
        if "final_obs" not in info:
            raise InputError(
                "The env declares same-step autoreset, but an episode ended with no info['final_obs']."
            )
        successors, final = [array.copy() for array in arrays], info["final_obs"]
        # Gymnasium gives an object array with one observation per env; native envs give an ordinary batch.
        one_per_env = isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)
        for env in np.flatnonzero(ended):
            parts = self.observations.split(final[env] if one_per_env else final, "final_obs")
            for successor, part in zip(successors, parts, strict=True):
                successor[env] = to_numpy(part if one_per_env else part[env])
        return successors

    def _check_atari_restarts(self, ended: NumpyArray, info: Mapping[str, Any]) -> None:
        """ale-py's native env can end an episode and not reset, and only its frame counters show that."""
        if self.mode is AutoresetMode.DISABLED or not {"env_id", "episode_frame_number"} <= info.keys():
            return
        before, self._game_starts = self._game_starts, info["frame_number"] - info["episode_frame_number"]
        restarted = ended if self.mode is AutoresetMode.SAME_STEP else self._finished
        if before is not None and (restarted & (before == self._game_starts)).any():
            raise InputError(
                "An Atari episode ended but its game went on. life_loss_info=True is not supported."
            )

    def _copy(self, obs: Tree) -> list[NumpyArray]:
        return [np.array(to_numpy(array)) for array in self.observations.split(obs)]

    def _one_step(self, arrays: list[NumpyArray]) -> Tree:
        return self.observations.join([array[None] for array in arrays])
