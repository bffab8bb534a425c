"""The one place that knows how envs reset: it turns their output into true transitions."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from numpy.typing import ArrayLike

from explore.core.arrays import NumpyArray, Tree, map_tree, to_numpy
from explore.core.errors import InputError, unknown
from explore.core.transitions import Transitions
from explore.spaces import Codec
from explore.steps.envs import as_vector_env, is_batched, layers
from explore.steps.infos import FINAL_OBS, entry, final_observations
from explore.steps.values import per_env, read_actions, read_batch, read_final, read_partial_reset, read_step

RESET_KEYS = (*FINAL_OBS, "final_info", "env_id")
"""The entries of an info that bear on how a step is decoded."""

_ALONE = (np.broadcast_to(False, 1), np.broadcast_to(True, 1))  # read-only, since they are shared
_DECLARE = "Set its metadata['autoreset_mode'] to NextStep, SameStep or Disabled."
_NEXT_STEP_ASSUMED = f"The env does not say how it resets, so next-step autoreset is assumed. {_DECLARE}"
_SAME_STEP_ASSUMED = (
    "The env does not say how it resets, and the step after an episode's end was a real one, so same-step "
    f"autoreset is assumed from here on. {_DECLARE}"
)
_STEPPED_ON = (
    "The env was stepped after an episode's end without a reset. That step opens a new episode, unless it only "
    "shows the last reset's observation again. If the env resets itself, put gymnasium.wrappers.Autoreset on it."
)
_NO_FINAL_OBS = (
    "An episode ended under same-step autoreset with no observation of the right shape in info['final_obs'], "
    "info['final_observation'] or info['terminal_observation'], so the bonus never sees such last states. In "
    "Isaac Lab, set compute_final_obs=True in the env's config."
)


class StepDecoder:
    """Follows the resets and steps of N envs, and gives each step as [1, N] `Transitions`.

    Autoreset makes an env's output misleading: the observation after an episode's end may belong to the next
    one, or a step may be spent on the reset. Call `reset` after each reset, and `decode` after each step.

    Observations are copied, since an env may reuse its buffers, and reduced to their array leaves.

    Args:
        declared: whether the env declares `mode`. If not, its steps may show that it is same-step.
        stale_autoreset: tells whether the env autoresets after an episode's end even if it was reset since.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        num_envs: int,
        mode: AutoresetMode,
        *,
        declared: bool = True,
        stale_autoreset: Callable[[], bool] | None = None,
    ) -> None:
        self.observations = Codec(observation_space, layout="vector", warn=False)
        self.actions = Codec(action_space, layout="vector", role="action")
        self.num_envs, self.mode = num_envs, mode
        self.missing_final_obs: NumpyArray | None = None
        """The rows of the latest step whose last state the env withheld. Their `next_obs` repeats `obs`."""
        self.declared, self._stale_autoreset = declared, stale_autoreset
        self._obs: list[NumpyArray] = []
        self._reset_obs: list[NumpyArray] = []
        self._first = np.ones(num_envs, bool)
        self._finished = np.zeros(num_envs, bool)
        self._game_starts: NumpyArray | None = None
        self.reward_count = np.zeros(num_envs, np.int64)
        self.counts_rewards = True
        """False for a learner that must know nothing of the task's rewards."""
        self._warned: set[str] = set()

    @classmethod
    def for_env(cls, env: VectorEnv[Any, Any, Any] | gymnasium.Env[Any, Any]) -> "StepDecoder":
        """A decoder for a Gymnasium env or a vector env, in the autoreset mode that it has."""
        if is_batched(env):
            env = as_vector_env(env)
        if not isinstance(env, VectorEnv):
            autoreset = has_autoreset_wrapper(env)
            own = AutoresetMode.NEXT_STEP if autoreset else AutoresetMode.DISABLED
            return cls(env.observation_space, env.action_space, 1, own, declared=autoreset)
        base = env.unwrapped
        mode = declared_mode(env)
        stale = None
        batch_size = getattr(base, "batch_size", None)  # ale-py's; envpool has `is_async`
        is_partial = isinstance(batch_size, int) and 0 < batch_size < base.num_envs
        if is_partial or getattr(base, "is_async", False):
            raise InputError(
                "With batch_size below num_envs, a row is not always the same env. Leave it at 0."
            )
        if isinstance(base, AsyncVectorEnv) and not base.shared_memory and mode is AutoresetMode.NEXT_STEP:
            stale = functools.partial(autoreset_outlives_reset, base.context)
        spaces = env.single_observation_space, env.single_action_space
        assumed = mode or AutoresetMode.NEXT_STEP
        return cls(*spaces, env.num_envs, assumed, declared=mode is not None, stale_autoreset=stale)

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

    @property
    def has_started(self) -> bool:
        return bool(self._obs)

    @property
    def is_running(self) -> bool:
        """Whether the first env is inside an episode."""
        return bool(self._obs) and not self._finished[0]

    def reset(self, obs: Tree, mask: ArrayLike | None = None, *, ids: Any = None) -> NumpyArray:
        """Note a reset of the envs in `mask`, or with these `ids` (by default, all). Returns which were reset."""
        if (mask is None and ids is None) or not self._obs:
            restarted = np.ones(self.num_envs, bool)
            arrays = read_batch(self.observations, obs, self.num_envs)
        elif ids is not None:  # simulators observe every env afresh, so a changed row shows nothing
            restarted = np.zeros(self.num_envs, bool)
            restarted[ids if isinstance(ids, slice) else to_numpy(ids).tolist()] = True
            arrays = read_batch(self.observations, obs, self.num_envs)
        else:
            restarted = per_env(mask, self.num_envs, bool, "reset_mask")
            arrays = read_partial_reset(self.observations, obs, self._obs, restarted)
            for new, old in zip(arrays, self._obs, strict=True):  # some envs ignore the mask and reset all
                restarted |= _rows_differ(new, old)
        self._obs, self._reset_obs, self._game_starts = arrays, arrays, None
        self._first = self._first | restarted
        if (self._finished & restarted).any() and not (self._stale_autoreset and self._stale_autoreset()):
            self._finished = self._finished & ~restarted
        return restarted

    def decode(
        self, action: Tree, obs: Tree, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Transitions:
        """The step that `action` led to, from whatever `env.step(action)` returned. Call `reset` first."""
        outcome = read_step((obs, reward, terminated, truncated, info), self.num_envs)
        steps = self.step(self.checked_action(action), obs, outcome.done, info, outcome.reward)
        return self.with_known_successors(steps)

    def with_known_successors(self, steps: Transitions) -> Transitions:
        """The latest `step`, less the rows whose last state the env withheld."""
        missing = self.missing_final_obs
        return steps if missing is None else dataclasses.replace(steps, valid=steps.valid & ~missing)

    def checked_action(self, action: Tree) -> Tree:
        """A copy of `action`, for `step`. Call this first: a bad action hangs the Atari emulator."""
        if not self._obs:
            raise InputError("Call reset() before step().")
        return map_tree(lambda rows: rows[None], read_actions(self.actions, action, self.num_envs))

    def step(
        self, action: Tree, obs: Tree, done: NumpyArray, info: Any, reward: ArrayLike = 0.0
    ) -> Transitions:
        """Note a step. `action` comes from `checked_action`, and `done` is terminated or truncated."""
        arrays = successors = read_batch(self.observations, obs, self.num_envs)
        self._check_atari_restarts(done, info)
        resetting = self._finished
        first = self._first
        self.missing_final_obs = None
        if np.count_nonzero(resetting):
            resetting = self._reset_steps(arrays, done | np.not_equal(reward, 0))
            first = (first | self._finished) & ~resetting
        valid, any_done = ~resetting, np.count_nonzero(done)
        if any_done and not self.declared and _shows_same_step(info):
            self.mode = AutoresetMode.SAME_STEP
        if self.mode is AutoresetMode.SAME_STEP:
            if any_done:
                successors = self._with_final_obs(arrays, done, info)
            self._first = done.copy()
            self._finished = np.zeros(self.num_envs, bool)
        else:
            self._first, self._finished = resetting, done & valid
        before, self._obs = self._obs, arrays
        self.reward_count = self.reward_count * ~first + (np.greater(reward, 0) & self.counts_rewards)
        states = self._one_step(before), action, self._one_step(successors)
        rewards = np.full((1, self.num_envs), reward, float)
        return Transitions(*states, first[None], valid[None], self.reward_count[None], rewards)

    def step_alone(self, rows: NumpyArray, done: bool) -> bool:
        """Note a step of one running env that never resets itself. Returns whether it opened the episode.

        `rows` is a copy of the observation, [1, ...]. `reward_count` is not kept up.
        """
        first = bool(self._first[0])
        self._obs = [rows]
        self._first = _ALONE[False]
        self._finished = _ALONE[bool(done)]
        return first

    def resume(self, obs: list[NumpyArray], first: NumpyArray, resetting: NumpyArray) -> None:
        """Resume after steps that were decoded elsewhere. `reward_count` is not kept up."""
        self._obs, self._first, self._finished = obs, first, resetting

    def warn_of_missing_final_obs(self) -> None:
        self._warn_once(_NO_FINAL_OBS)

    def _reset_steps(self, arrays: list[NumpyArray], has_outcome: NumpyArray) -> NumpyArray:
        """Which of the finished envs have spent this step on a reset. Such a step has no reward and ends nothing."""
        if self.mode is AutoresetMode.DISABLED:
            self._warn_once(_STEPPED_ON)
            pairs = zip(arrays, self._reset_obs, strict=True)
            moved = np.any([_rows_differ(*pair) for pair in pairs], axis=0)
            return np.asarray(self._finished & ~has_outcome & ~moved)
        if self.declared:
            return self._finished
        if (self._finished & has_outcome).any():
            self._warn_once(_SAME_STEP_ASSUMED)
            self.mode = AutoresetMode.SAME_STEP
            return np.zeros(self.num_envs, bool)
        self._warn_once(_NEXT_STEP_ASSUMED)
        return self._finished

    def _with_final_obs(self, arrays: list[NumpyArray], done: NumpyArray, info: Any) -> list[NumpyArray]:
        final = final_observations(info)
        missing = np.zeros(self.num_envs, bool)
        successors = [array.copy() for array in arrays]
        for env in np.flatnonzero(done).tolist():
            parts = read_final(self.observations, final, env, done)
            if parts is None:
                self.warn_of_missing_final_obs()
                parts = [array[env, None] for array in self._obs]
                missing[env] = True
                self.missing_final_obs = missing
            for successor, part in zip(successors, parts, strict=True):
                successor[env] = part[0]
        return successors

    def _check_atari_restarts(self, done: NumpyArray, info: Any) -> None:
        """ale-py's native env can end an episode and not reset, and only its frame counters show that."""
        if not (isinstance(info, dict) and "env_id" in info and "episode_frame_number" in info):
            return
        before = self._game_starts
        self._game_starts = info["frame_number"] - info["episode_frame_number"]
        restarted = done if self.mode is AutoresetMode.SAME_STEP else self._finished
        if before is not None and (restarted & (before == self._game_starts)).any():
            raise InputError(
                "An Atari episode ended but its game went on. life_loss_info=True is not supported."
            )

    def _one_step(self, arrays: list[NumpyArray]) -> Tree:
        return self.observations.join([array[None] for array in arrays])

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=1)


def _shows_same_step(info: Any) -> bool:
    return final_observations(info) is not None or entry(info, "final_info") is not None


def _rows_differ(new: NumpyArray, old: NumpyArray) -> NumpyArray:
    differs = (new != old) & (new == new)  # an entry that nobody reads may stay NaN
    return np.asarray(differs.reshape(len(new), -1).any(axis=1))


_MODES = {mode.value.lower(): mode for mode in AutoresetMode}


def declared_mode(env: Any) -> AutoresetMode | None:
    """The autoreset mode of a vector env; None if it declares none."""
    mode = getattr(env.unwrapped, "autoreset_mode", None)
    if mode is None:
        mode = env.metadata.get("autoreset_mode")
        # ale-py and Gymnasium 1.2 write their mode into the dict that envs without their own share.
        shared = env.metadata is VectorEnv.metadata or env.metadata is gymnasium.Env.metadata
        if mode is None or (shared and mode is not AutoresetMode.DISABLED):
            return None
    name = str(getattr(mode, "value", mode)).lower().replace("_", "").replace("-", "")
    if name not in _MODES:
        raise unknown("autoreset_mode", mode, (each.value for each in AutoresetMode))
    return _MODES[name]


def has_autoreset_wrapper(env: gymnasium.Env[Any, Any]) -> bool:
    return any(isinstance(layer, gymnasium.wrappers.Autoreset) for layer in layers(env))


@functools.cache
def autoreset_outlives_reset(context: str | None) -> bool:
    """Whether an `AsyncVectorEnv` without shared memory still autoresets after a reset by hand.

    Gymnasium 1.2 to 1.4 do. That is a bug, so the installed one is asked.
    """
    env: Any = AsyncVectorEnv([_OneStep], shared_memory=False, context=context)
    env.reset()
    env.step([0])
    env.reset()
    terminated = env.step([0])[2][0]
    env.close()
    return not terminated


class _OneStep(gymnasium.Env[Any, Any]):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, **_: Any) -> Any:
        return 0, {}

    def step(self, action: Any) -> Any:
        return 0, 0.0, True, False, {}
