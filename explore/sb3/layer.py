"""The layer that adds a bonus, and its place among a VecEnv's wrappers."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import RecordEpisodeStatistics
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from explore.bonuses.registry import BonusChoice
from explore.core.arrays import NumpyArray
from explore.sb3.replay import Rescorer, carry_bonus
from explore.steps.decoder import StepDecoder
from explore.steps.envs import comes_from, layers
from explore.steps.values import per_env, read_actions
from explore.wrappers.base import BonusWrapperBase


def wrap_vec_env(env: VecEnv, bonus: BonusChoice, **settings: Any) -> VecEnv:
    """`explore.wrap` for an SB3 VecEnv."""
    return insert(BonusVecEnv(layer_beneath_bonus(env), bonus, **settings), env)


class BonusVecEnv(BonusWrapperBase, VecEnv):
    """Adds a bonus to a VecEnv's rewards, and reports true scores if nothing beneath it does.

    It is not a `VecEnvWrapper`, because `EvalCallback` requires the training and evaluation
    envs to have the same number of those, and the evaluation env should have no bonus.
    """

    def __init__(self, venv: VecEnv, bonus: BonusChoice, **settings: Any) -> None:
        # VecEnv.__init__ would ask the sub-envs for attributes, which adapters such as SuperSuit's cannot do.
        self.venv, self.num_envs = venv, venv.num_envs
        self.observation_space, self.action_space = venv.observation_space, venv.action_space
        self.model: BaseAlgorithm | None = None
        self.rescorer: Rescorer | None = None
        decoder = StepDecoder(
            venv.observation_space, venv.action_space, venv.num_envs, AutoresetMode.SAME_STEP
        )
        self._attach_bonus(decoder, bonus, **settings)
        self.monitored = _is_monitored(venv)
        self.gives_final_obs = _gives_final_obs(venv)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)

    def serve(self, model: BaseAlgorithm) -> None:
        """Write curves to the model's log, and keep the bonus in its replay buffer."""
        self.model = model
        carry_bonus(model, self)
        if self.intrinsic.auto is not None:
            self.intrinsic.auto.remaining = functools.partial(_remaining, model)

    @property
    def reward_count(self) -> NumpyArray:
        return self._decoder.reward_count

    def make_rescorer(self, model: BaseAlgorithm) -> None:
        """Have each replayed step of `model` get the bonus that it would get now."""
        self.rescorer = Rescorer(model, self.venv, self.intrinsic, self._read_actions)

    def _read_actions(self, actions: NumpyArray) -> Any:
        """A batch of any length, as the bonus is told of it."""
        return read_actions(self._decoder.actions, _into_space(actions, self.action_space), len(actions))

    def reset(self) -> Any:
        obs = self.venv.reset()
        self._decoder.reset(obs)
        self._returns[:] = self._lengths[:] = 0
        return obs

    def step_async(self, actions: NumpyArray) -> None:
        if self.model is not None:
            carry_bonus(self.model, self)  # `load_replay_buffer` may have replaced the buffer
        self._actions = self._decoder.checked_action(_into_space(actions, self.action_space))
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        reward = per_env(rewards, self.num_envs, float, "reward")
        done = per_env(dones, self.num_envs, bool, "done")
        told = infos if self.gives_final_obs else [info | {"terminal_observation": None} for info in infos]
        intrinsic = self._intrinsic_reward(self._actions, obs, reward, done, told)
        total, infos = self._add_bonus_to_batch(rewards, infos, reward, intrinsic)
        if not self.monitored:
            self._report_scores(reward, done, infos)
        return obs, total, dones, infos

    def close(self) -> None:
        self.intrinsic.close()
        self.venv.close()

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> Any:
        results = self.venv.env_method(method_name, *method_args, indices=indices, **method_kwargs)
        if method_name != "compute_reward" or self.model is not None:  # a model's buffer adds the bonus
            return results
        return [self._relabelled(rewards, *method_args, **method_kwargs) for rewards in results]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """True scores are always in the infos. Told of a `Monitor`, `evaluate_policy` reads them there."""
        if wrapper_class is Monitor:
            return [True for _ in self._get_indices(indices)]
        return self.venv.env_is_wrapped(wrapper_class, indices)

    def getattr_recursive(self, name: str) -> Any:
        """How the layers above find attributes such as `bonus`."""
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name == "venv" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.venv, name)

    unwrapped = property(lambda self: self.venv.unwrapped)
    get_attr, has_attr, set_attr = VecEnvWrapper.get_attr, VecEnvWrapper.has_attr, VecEnvWrapper.set_attr
    get_images, render = VecEnvWrapper.get_images, VecEnvWrapper.render
    seed, set_options = VecEnvWrapper.seed, VecEnvWrapper.set_options

    def _report_scores(self, reward: NumpyArray, done: NumpyArray, infos: list[dict[str, Any]]) -> None:
        self._returns += reward
        self._lengths += 1
        for env in np.flatnonzero(done):
            self.monitored |= "episode" in infos[env]  # an adapter's own knows about lives and clipping
            infos[env].setdefault("episode", {"r": self._returns[env].item(), "l": self._lengths[env].item()})
            self._returns[env] = self._lengths[env] = 0

    def _write_curves(self, due: bool) -> None:
        own = self.intrinsic.logger
        if self.model is None or own.log_dir is not None or not hasattr(self.model, "_logger"):
            super()._write_curves(due)
            return
        logger = self.model.logger  # it writes these with its own next dump
        for tag, value in own.write(self.intrinsic.steps).items():
            (logger.record if tag in own.unaveraged else logger.record_mean)(tag, value)


def _remaining(model: BaseAlgorithm) -> float:
    """Of the current call of `learn`, since any call may be the last."""
    start = model._num_timesteps_at_start
    return 1 - (model.num_timesteps - start) / max(model._total_timesteps - start, 1)


def _into_space(actions: NumpyArray, space: spaces.Space[Any]) -> NumpyArray:
    """SB3's policies count choices from 0, whatever a space starts at. This maps them onto it one to one."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or not np.any(space.start):
        return actions
    choices = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray((np.reshape(actions, (-1, *np.shape(choices))) - space.start) % choices + space.start)


def layer_beneath_bonus(env: VecEnv) -> VecEnv:
    """The bonus goes beneath VecNormalize and VecTransposeImage, and otherwise on top.

    Above VecNormalize it would see drifting observations, and off-policy models, which store
    the rewards from beneath that, would never get the bonus at all.
    """
    beneath = [layer.venv for layer in layers(env) if isinstance(layer, VecNormalize | VecTransposeImage)]
    return beneath[-1] if beneath else env


def insert(layer: BonusVecEnv, env: VecEnv) -> VecEnv:
    """Link `layer` in above its `venv`, which is `env` or lies under it. Returns the new top."""
    stack = list(layers(env))
    above = stack[: stack.index(layer.venv)]
    for monitor in (outer for outer in above if isinstance(outer, VecMonitor)):
        # It would count the bonus, so a twin beneath takes over. It stays, to match the evaluation env's layers.
        twin = object.__new__(type(monitor))
        vars(twin).update(vars(monitor), venv=layer.venv, observation_space=layer.observation_space)
        layer.venv, layer.monitored = twin, True
        vars(monitor)["step_wait"] = functools.partial(_pass_step_on, monitor)
    if not above:
        return layer
    above[-1].venv = layer
    return env


def _pass_step_on(monitor: VecMonitor) -> Any:
    return monitor.venv.step_wait()


def _gives_final_obs(venv: VecEnv) -> bool:
    """Unless its env computes one, Isaac Lab's adapter gives the next episode's first observation as the last."""
    configs = [layer.unwrapped.cfg for layer in layers(venv) if comes_from(layer, "isaaclab_rl")]
    return all(getattr(config, "compute_final_obs", False) for config in configs)


def _is_monitored(venv: VecEnv) -> bool:
    if any(isinstance(layer, VecMonitor) for layer in layers(venv)):
        return True
    with suppress(AttributeError, NotImplementedError, TypeError):  # an adapter may have no sub-envs to ask
        return any(venv.env_is_wrapped(monitor)[0] for monitor in (Monitor, RecordEpisodeStatistics))
    return False
