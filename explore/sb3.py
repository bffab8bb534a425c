"""Bonuses for Stable-Baselines3, which `pip install explore-rl[sb3]` brings."""

import io
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from explore.arrays import NumpyArray
from explore.autoreset import StepDecoder
from explore.errors import InputError
from explore.logs.coverage import batched_info
from explore.payer import BonusChoice
from explore.wrappers import EXTRINSIC, INTRINSIC, Paying, find_wrapper, refuse_second_bonus

__all__ = ["attach"]

_SAVED_AS = "explore_bonus_state"


def attach(model: BaseAlgorithm, bonus: BonusChoice, **settings: Any) -> "BonusVecEnv":
    """Give a built SB3 model a bonus. Returns the layer that pays it, with the bonus as `.bonus`.

    SB3's own log keeps showing true scores, and gains the bonus curves. `model.save` then holds the
    bonus's state as well: attach the same bonus to the loaded model, and it carries on from there.

    Args:
        settings: as for `explore.wrap`. `seed` defaults to the model's.
    """
    if not isinstance(model, BaseAlgorithm) or model.env is None:
        raise InputError("attach takes an SB3 model that has an env. Give one to load(), or call set_env().")
    if isinstance(other := find_wrapper(model.env), BonusVecEnv) and other.model not in (None, model):
        raise InputError("This env still pays another model's bonus. Give this model an env of its own.")
    refuse_second_bonus(model.env)
    defaults = {"seed": model.seed or 0, "device": model.device}
    layers = _layers(model.env)
    layer = BonusVecEnv(layers[_depth(layers)], bonus, defaults=defaults, **settings)
    saved = getattr(model, _SAVED_AS, None)
    if saved is not None:
        layer.load_state_dict(torch.load(io.BytesIO(bytes(saved)), weights_only=True))
    layer.model = model
    model.env = _insert(layer, layers)
    model._last_obs = None  # makes the next learn() reset, so that the bonus sees how episodes open
    setattr(model, _SAVED_AS, _StateOnPickling(layer))
    return layer


def wrap_vec_env(env: VecEnv, bonus: BonusChoice, **settings: Any) -> VecEnv:
    """`explore.wrap` for an SB3 VecEnv."""
    layers = _layers(env)
    return _insert(BonusVecEnv(layers[_depth(layers)], bonus, **settings), layers)


class BonusVecEnv(Paying, VecEnv):
    """Adds a bonus to a VecEnv's rewards.

    It is not a `VecEnvWrapper`, because `EvalCallback` requires the training and evaluation
    envs to have the same number of those, and the evaluation env should have no bonus.
    """

    def __init__(self, venv: VecEnv, bonus: BonusChoice, **settings: Any) -> None:
        self.venv = venv
        self.model: BaseAlgorithm | None = None
        VecEnv.__init__(self, venv.num_envs, venv.observation_space, venv.action_space)
        spaces = venv.observation_space, venv.action_space
        self._start_paying(StepDecoder(*spaces, venv.num_envs, AutoresetMode.SAME_STEP), bonus, **settings)

    def reset(self) -> Any:
        obs = self.venv.reset()
        self._decoder.reset(obs)
        self.reset_infos = self.venv.reset_infos
        return obs

    def step_async(self, actions: NumpyArray) -> None:
        self._actions = self._decoder.checked_action(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        last = {"final_obs": [info.get("terminal_observation") for info in infos]}
        intrinsic = self._pay(
            self._actions, obs, rewards, np.asarray(dones, bool), last | batched_info(infos)
        )
        parts = zip(infos, rewards.tolist(), intrinsic.tolist(), strict=True)
        infos = [{**info, EXTRINSIC: task, INTRINSIC: bonus} for info, task, bonus in parts]
        return obs, (self.task_weight * rewards + intrinsic).astype(np.float32), dones, infos

    def close(self) -> None:
        self._stop_paying()
        self.venv.close()

    def _write_curves(self, due: bool) -> None:
        if self.model is None or self.payer.curves.log_dir is not None or not hasattr(self.model, "_logger"):
            super()._write_curves(due)
            return
        for tag, value in self.payer.curves.write(self.payer.steps).items():
            self.model.logger.record_mean(tag, value)  # SB3 writes the mean with its own next dump

    def __getattr__(self, name: str) -> Any:
        if name == "venv":
            raise AttributeError(name)
        return getattr(self.venv, name)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """There is always a monitor beneath. Told so, `evaluate_policy` reads true scores from it."""
        return [
            found or wrapper_class is Monitor for found in self.venv.env_is_wrapped(wrapper_class, indices)
        ]

    def getattr_recursive(self, name: str) -> Any:
        """How the layers above find attributes such as `bonus`."""
        return getattr(self, name)

    unwrapped = property(lambda self: self.venv.unwrapped)
    env_method = VecEnvWrapper.env_method
    get_attr, has_attr, set_attr = VecEnvWrapper.get_attr, VecEnvWrapper.has_attr, VecEnvWrapper.set_attr
    get_images, render = VecEnvWrapper.get_images, VecEnvWrapper.render
    seed, set_options = VecEnvWrapper.seed, VecEnvWrapper.set_options


class _StateOnPickling:
    """`model.save` pickles every attribute. This one turns into plain bytes, which load without explore."""

    __slots__ = ("_layer",)

    def __init__(self, layer: BonusVecEnv) -> None:
        self._layer = layer

    def __bytes__(self) -> bytes:
        file = io.BytesIO()
        torch.save(self._layer.state_dict(), file)
        return file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


def _layers(env: VecEnv) -> list[Any]:
    """`env` and everything under it, outermost first."""
    return [env, *_layers(env.venv)] if isinstance(env, VecEnvWrapper) else [env]


def _depth(layers: list[Any]) -> int:
    """How many layers stay above the bonus.

    Above VecNormalize a bonus would see drifting observations, and off-policy models, which store
    the rewards from beneath it, would never get the bonus at all.
    """
    above = (i + 1 for i, layer in enumerate(layers) if isinstance(layer, VecNormalize | VecTransposeImage))
    return max(above, default=0)


def _insert(layer: BonusVecEnv, layers: list[Any]) -> VecEnv:
    """Link `layer` in, with a monitor beneath it and none above, so that logged scores are true."""
    depth = _depth(layers)
    above = [outer for outer in layers[:depth] if not isinstance(outer, VecMonitor)]
    monitors = [outer for outer in layers[:depth] if isinstance(outer, VecMonitor)]
    for monitor in monitors:
        monitor.venv, monitor.observation_space = layer.venv, layer.observation_space
        layer.venv = monitor
    if (
        not any(isinstance(other, VecMonitor) for other in layers)
        and not layers[-1].env_is_wrapped(Monitor)[0]
    ):
        layer.venv = VecMonitor(layer.venv)
    for outer, inner in zip(above, [*above[1:], layer], strict=False):
        outer.venv = inner
    top: VecEnv = above[0] if above else layer
    return top
