"""Replay buffers that keep the bonus in every sample, and can have it scored afresh."""

import functools
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.errors import InputError
from explore.core.transitions import Transitions
from explore.reward import IntrinsicReward
from explore.steps.envs import layers
from explore.wrappers.base import INTRINSIC

_KEEP_STEPS_WHOLE = (
    vec_env.VecCheckNan,
    vec_env.VecMonitor,
    vec_env.VecNormalize,  # buffers store what is beneath it
    vec_env.VecTransposeImage,
    vec_env.VecVideoRecorder,
)


def carry_bonus(model: BaseAlgorithm, layer: Any) -> None:
    """Extend the model's buffer, if it would lose the bonus or has it scored afresh. Others store it as it is."""
    buffer: Any = getattr(model, "replay_buffer", None)
    if not isinstance(buffer, _CarriesBonus):
        if layer.rescorer is None and not isinstance(buffer, HerReplayBuffer):
            return
        if buffer.size() and layer.intrinsic.steps:
            warnings.warn(
                "This replay buffer does not record which part of its rewards is bonus, so its present "
                "steps are taken to have none.",
                stacklevel=1,
            )
        buffer.__class__ = _carrying(buffer.__class__)
        buffer.start_carrying()
    buffer.layer, buffer.extrinsic_coef = layer, layer.extrinsic_coef


class Rescorer:
    """Scores a buffer's steps, which SB3 stores as its policy sees them."""

    def __init__(
        self,
        model: BaseAlgorithm,
        venv: vec_env.VecEnv,
        intrinsic: IntrinsicReward,
        read_actions: Callable[[NumpyArray], Any],
    ) -> None:
        """`venv` is the layer beneath the bonus."""
        name = type(intrinsic.bonus).__name__
        if not isinstance(getattr(model, "replay_buffer", None), ReplayBuffer):
            raise InputError(f"rescore_bonus needs a replay buffer, and {type(model).__name__} has none.")
        if intrinsic.bonus.episodic:
            raise InputError(f"rescore_bonus cannot score {name}, which depends on the episode so far.")
        if not intrinsic.bonus.rescorable:
            raise InputError(f"rescore_bonus cannot score {name}, which is too slow for every minibatch.")
        stack = list(layers(model.env))
        above = stack[: stack.index(venv)]
        for outer in above:
            if not isinstance(outer, _KEEP_STEPS_WHOLE):
                raise InputError(
                    f"rescore_bonus cannot undo {type(outer).__name__}. Put it beneath VecNormalize and "
                    "VecTransposeImage, where the bonus sees what it does."
                )
        self._policy = model.policy
        self._venv = venv
        self._intrinsic = intrinsic
        self._read_actions = read_actions
        self._transposed = any(
            isinstance(outer, vec_env.VecTransposeImage) and not outer.skip for outer in above
        )

    def __call__(
        self, obs: Tree, actions: NumpyArray, next_obs: Tree, reward_count: NumpyArray
    ) -> NumpyArray:
        """The scaled bonus of B stored steps."""
        if isinstance(self._venv.action_space, spaces.Box):
            actions = self._policy.unscale_action(actions.reshape(-1, *self._venv.action_space.shape))
        before, after = (self._as_observed(each, self._venv.observation_space) for each in (obs, next_obs))
        fields = {"obs": before, "action": self._read_actions(actions), "next_obs": after}
        steps = Transitions(**map_tree(lambda rows: rows[None], fields | {"reward_count": reward_count}))
        return np.asarray(self._intrinsic.score(steps)[0])

    def _as_observed(self, obs: Tree, space: Any) -> Tree:
        if isinstance(space, spaces.Dict):
            return {key: self._as_observed(obs[key], part) for key, part in space.items()}
        if self._transposed and is_image_space(space):
            obs = obs.transpose(0, 2, 3, 1)
        return obs.reshape(-1, *space.shape)


class _CarriesBonus(ReplayBuffer):
    """Mixed into a buffer's class. It records each step's bonus beside the reward that holds it."""

    rewards: Any
    layer: Any = None
    extrinsic_coef = 1.0

    def start_carrying(self) -> None:
        self.bonuses = np.zeros_like(self.rewards)
        self.reward_counts = np.zeros(self.rewards.shape, np.int32)
        self.scorable = np.zeros(self.rewards.shape, bool)
        self.scorable[: self.size()] = True

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        self.bonuses[self.pos] = [info.get(INTRINSIC, 0.0) for info in infos]
        self.reward_counts[self.pos] = 0 if self.layer is None else self.layer.reward_count
        # The true last observation may never have been given, or is overwritten to save memory.
        keeps = not self.optimize_memory_usage and (self.layer is None or self.layer.gives_final_obs)
        kept = [keeps and "terminal_observation" in info for info in infos]
        self.scorable[self.pos] = np.logical_not(done) | kept
        super().add(obs, next_obs, action, reward, done, infos)

    def sample(self, *arguments: Any, **keywords: Any) -> Any:
        # Each kind of buffer draws its indices deep inside, but all then read `rewards[rows, envs]`.
        stored = self.rewards
        self.rewards = _FreshRewards(self, stored) if self._rescores else stored
        try:
            return super().sample(*arguments, **keywords)
        finally:
            self.rewards = stored

    def _get_virtual_samples(self, rows: NumpyArray, envs: NumpyArray, env: Any = None) -> Any:
        """HER computes these rewards anew, and then hands them to `env` to be normalised."""
        bonuses = self.bonuses_at(rows, envs)[:, None]
        adding = SimpleNamespace(
            normalize_obs=lambda obs: self._normalize_obs(obs, env),
            normalize_reward=lambda rewards: self._normalize_reward(
                self.extrinsic_coef * rewards + bonuses, env
            ),
        )
        return super()._get_virtual_samples(rows, envs, adding)  # type: ignore[misc]

    def bonuses_at(self, rows: NumpyArray, envs: NumpyArray) -> NumpyArray:
        bonuses: NumpyArray = self.bonuses[rows, envs]
        scorable = self.scorable[rows, envs]
        if self._rescores and scorable.any():
            rows, envs = (index[scorable] for index in np.broadcast_arrays(rows, envs))
            obs = map_tree(lambda array: array[rows, envs], self.observations)
            if self.optimize_memory_usage:
                next_obs = self.observations[(rows + 1) % self.buffer_size, envs]
            else:
                next_obs = map_tree(lambda array: array[rows, envs], self.next_observations)
            actions, counts = self.actions[rows, envs], self.reward_counts[rows, envs]
            bonuses[scorable] = self.layer.rescorer(obs, actions, next_obs, counts)
        return bonuses

    @property
    def _rescores(self) -> bool:
        layer = self.layer  # a normalised bonus has no scale before its first step
        return layer is not None and layer.rescorer is not None and layer.intrinsic.steps > 0

    def __reduce__(self) -> tuple[Any, ...]:
        state: Any = self.__getstate__()
        return _empty_buffer, (type(self).__bases__[1],), state | {"layer": None}


class _FreshRewards:
    def __init__(self, buffer: Any, stored: NumpyArray) -> None:
        self._buffer, self._stored = buffer, stored

    def __getitem__(self, index: tuple[NumpyArray, NumpyArray]) -> NumpyArray:
        task = self._stored[index] - self._buffer.bonuses[index]
        return np.asarray(task + self._buffer.bonuses_at(*index))


@functools.cache
def _carrying(cls: type) -> type:
    return type(cls.__name__, (_CarriesBonus, cls), {})


def _empty_buffer(cls: type) -> object:
    """Saved buffers name this function."""
    return object.__new__(_carrying(cls))
