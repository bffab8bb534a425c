"""Gymnasium envs, single and vector, whose reward includes a bonus."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AutoresetMode, VectorWrapper

from explore.bonuses.registry import BonusChoice
from explore.core.arrays import Tree
from explore.core.state import State
from explore.steps.decoder import StepDecoder
from explore.steps.envs import as_vector_env
from explore.steps.values import read_reset, read_step
from explore.wrappers.base import BonusWrapperBase
from explore.wrappers.device import DeviceSteps
from explore.wrappers.monitor import find_monitor, tell_monitor
from explore.wrappers.single_steps import SingleSteps


class FastPath(Protocol):
    """A short cut for the steps that need no converting, with the same bonuses as the usual path.

    It logs steps later, together. `SingleSteps` and `DeviceSteps` each say what else differs.
    """

    def accepts(self, action: Any) -> bool:
        """Whether the coming step may take it. If so, it keeps the action and gets ready."""

    def action(self) -> Tree:
        """The action that was accepted."""

    def rewards(self, result: Any, extrinsic_coef: float) -> tuple[Any, Any] | None:
        """The extrinsic and intrinsic rewards of what the env returned. None, with nothing changed, if it cannot."""

    def sync(self) -> None:
        """Bring the decoder and the logs up to date."""


class _GymnasiumWrapper(BonusWrapperBase):
    env: Any
    _fast_path: FastPath

    def state_dict(self) -> State:
        self._fast_path.sync()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._fast_path.sync()
        super().load_state_dict(state)

    def close(self, **kwargs: Any) -> None:
        try:
            self._fast_path.sync()
        finally:
            self.intrinsic.close()
            self.env.close(**kwargs)

    def _step_env(self, action: Any, is_batched: bool) -> tuple[Any, Any, Any]:
        """What the env returned, and the extrinsic and the intrinsic rewards, [N].

        A step takes the usual path, or the fast one, or the usual one after all if its result needs converting.
        """
        fast_path = self._fast_path
        if self.frozen or not fast_path.accepts(action):
            fast_path.sync()
            checked = self._decoder.checked_action(action)  # first, since a bad action can hang an emulator
            result = self.env.step(action)
        else:
            result = self.env.step(action)
            if (rewards := fast_path.rewards(result, self.extrinsic_coef)) is not None:
                return result, *rewards
            fast_path.sync()
            checked = self._decoder.checked_action(fast_path.action())
        obs, extrinsic, _, done, info = read_step(result, self._decoder.num_envs)
        infos = info if is_batched else [info]
        return result, extrinsic, self._intrinsic_reward(checked, obs, extrinsic, done, infos)


class BonusWrapper(_GymnasiumWrapper, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single env with a bonus. Made by `wrap`."""

    def __init__(self, env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._attach_bonus(StepDecoder.for_env(env), bonus, **settings)
        self._keywords = {"bonus": bonus, **settings, "log_dir": None}
        self._fast_path = SingleSteps(self._decoder, self.intrinsic, self._coverage)
        self._is_monitored = False

    @functools.cached_property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner spec plus this wrapper. Envs made from it get their own bonus and write no curves."""
        if self.env.spec is None:
            return None
        own = WrapperSpec(type(self).__name__, "explore.wrappers:_rebuild", copy.deepcopy(self._keywords))
        wrappers = (*self.env.spec.additional_wrappers, own)
        # The same seed and action get less the second time, which Gymnasium's checker must be told.
        spec: EnvSpec = self.env.spec
        return dataclasses.replace(spec, nondeterministic=True, additional_wrappers=wrappers)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = read_reset(self.env.reset(seed=seed, options=options))
        self._decoder.reset(obs)
        self._is_monitored = find_monitor(self)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result, extrinsic, intrinsic = self._step_env(action, is_batched=False)
        obs, reward, terminated, truncated, info = result
        if self._is_monitored:
            tell_monitor(self, float(extrinsic[0]))
        # Always of one type, because a vector env takes each info array's dtype from the first env.
        total, parts = self._add_bonus(reward, np.float64(extrinsic[0]), np.float64(intrinsic[0]))
        return obs, total, terminated, truncated, {**(info or {}), **parts}

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """That of a goal env, with the bonus. Any other env has no such attribute."""
        own = self.env.get_wrapper_attr("compute_reward")
        return lambda *args, **kwargs: self._relabelled(own(*args, **kwargs), *args, **kwargs)


class VectorBonusWrapper(_GymnasiumWrapper, VectorWrapper):
    """A vector env whose sub-envs share one bonus. Made by `wrap`."""

    def __init__(self, env: Any, bonus: BonusChoice, **settings: Any) -> None:
        env = as_vector_env(env)
        # In this order, because Gymnasium 1.2 closes a wrapper that is dropped, a refused one too.
        self._attach_bonus(StepDecoder.for_env(env), bonus, **settings)
        self._fast_path = DeviceSteps(self._decoder, self.intrinsic, self._coverage)
        VectorWrapper.__init__(self, env)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """TorchRL reads this from the outermost env."""
        return self._decoder.mode

    def reset(
        self, env_ids: Any = None, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Some envs alone are reset by Isaac Lab's `env_ids`, or the option "reset_mask" or ManiSkill's "env_idx"."""
        self._fast_path.sync()
        own = {} if env_ids is None else {"env_ids": env_ids}
        # The options go down as a copy, because vector envs remove the mask from them.
        result = self.env.reset(seed=seed, options=None if options is None else dict(options), **own)
        obs, info = read_reset(result)
        options = options or {}
        self._decoder.reset(obs, options.get("reset_mask"), ids=options.get("env_idx", env_ids))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        result, extrinsic, intrinsic = self._step_env(actions, is_batched=True)
        obs, reward, terminated, truncated, info = result
        total, info = self._add_bonus_to_batch(reward, info, extrinsic, intrinsic)
        return obs, total, terminated, truncated, info


def _rebuild(env: gymnasium.Env[Any, Any], **keywords: Any) -> BonusWrapper:
    """Envs made from one spec are handed the same objects, so each takes copies."""
    return BonusWrapper(env, **copy.deepcopy(keywords))
