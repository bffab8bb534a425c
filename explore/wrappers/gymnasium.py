"""Gymnasium envs, single and vector, whose reward includes a bonus."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AutoresetMode, VectorWrapper

from explore.bonuses.registry import BonusChoice
from explore.core.arrays import Tree, to_tensor
from explore.core.state import State
from explore.steps.decoder import StepDecoder
from explore.steps.envs import as_vector_env
from explore.steps.infos import with_entries
from explore.steps.values import device_of, float_type, like, read_reset, read_step
from explore.wrappers.base import EXTRINSIC, INTRINSIC, BonusWrapperBase
from explore.wrappers.device import READ_EVERY, DeviceSteps
from explore.wrappers.single_steps import SingleSteps


class BonusWrapper(BonusWrapperBase, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single env with a bonus. Made by `wrap`."""

    def __init__(self, env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._attach_bonus(StepDecoder.for_env(env), bonus, **settings)
        self._recipe = {"bonus": bonus, **settings, "log_dir": None}
        suits = SingleSteps.suits(self._decoder, self.intrinsic)
        self._single = SingleSteps(self._decoder, self.intrinsic, self._coverage) if suits else None

    @functools.cached_property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner spec plus this wrapper. Envs made from it get their own bonus and write no curves."""
        if self.env.spec is None:
            return None
        own = WrapperSpec(type(self).__name__, "explore.wrappers:_rebuild", copy.deepcopy(self._recipe))
        wrappers = (*self.env.spec.additional_wrappers, own)
        # The same seed and action get less the second time, which Gymnasium's checker must be told.
        return dataclasses.replace(self.env.spec, nondeterministic=True, additional_wrappers=wrappers)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = read_reset(self.env.reset(seed=seed, options=options))
        self._decoder.reset(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        single = self._single
        if single is None or self.frozen or not single.takes(action):
            checked = self._decoder.checked_action(action)
            return self._with_bonus(checked, self.env.step(action))
        result = self.env.step(action)
        if (intrinsic := single.reward(result, self.extrinsic_coef)) is None:
            return self._with_bonus(self._decoder.checked_action(action), result)
        obs, reward, terminated, truncated, info = result
        extrinsic: Any = np.float64(reward)
        if self._sums is not None:
            self._sums[:, 0] += extrinsic, intrinsic
        total = self.extrinsic_coef * float(reward) + intrinsic
        parts = {EXTRINSIC: extrinsic, INTRINSIC: np.float64(intrinsic)}
        return obs, total if type(reward) is int else type(reward)(total), terminated, truncated, info | parts  # type: ignore[call-arg]

    def state_dict(self) -> State:
        self._log_single_steps()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._log_single_steps()
        super().load_state_dict(state)

    def _log_single_steps(self) -> None:
        if self._single is not None:
            self._single.log()

    def _with_bonus(
        self, checked: Tree, result: Any
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._log_single_steps()
        outcome = read_step(result, 1)
        obs, reward, terminated, truncated, info = result
        intrinsic = self._intrinsic_reward(checked, obs, outcome.reward, outcome.done, [info])
        total = self.extrinsic_coef * outcome.reward + intrinsic
        # Always of one type, because a vector env takes each info array's dtype from the first env.
        parts = {EXTRINSIC: outcome.reward[0], INTRINSIC: np.float64(intrinsic[0])}
        return obs, like(total, reward), terminated, truncated, {**(info or {}), **parts}

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """That of a goal env, with the bonus. Any other env has no such attribute."""
        own = self.env.get_wrapper_attr("compute_reward")
        return lambda *arguments, **keywords: self._relabelled(
            own(*arguments, **keywords), *arguments, **keywords
        )

    def close(self) -> None:
        self.intrinsic.close()
        self.env.close()


class VectorBonusWrapper(BonusWrapperBase, VectorWrapper):
    """A vector env whose sub-envs share one bonus. Made by `wrap`."""

    _device_steps: DeviceSteps | None = None
    _host_steps_left = 0

    def __init__(self, env: Any, bonus: BonusChoice, **settings: Any) -> None:
        env = as_vector_env(env)
        # In this order, because Gymnasium 1.2 closes a wrapper that is dropped, a refused one too.
        self._attach_bonus(StepDecoder.for_env(env), bonus, **settings)
        VectorWrapper.__init__(self, env)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """TorchRL reads this from the outermost env."""
        return self._decoder.mode

    def reset(
        self, env_ids: Any = None, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Some envs alone are reset by Isaac Lab's `env_ids`, or the option "reset_mask" or ManiSkill's "env_idx"."""
        self._hand_back()
        own = {} if env_ids is None else {"env_ids": env_ids}
        # The options go down as a copy, because vector envs remove the mask from them.
        result = self.env.reset(seed=seed, options=None if options is None else dict(options), **own)
        (obs, info), options = read_reset(result), options or {}
        self._decoder.reset(obs, options.get("reset_mask"), ids=options.get("env_idx", env_ids))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        device = None if self.frozen or self._sums is not None else self._device_steps
        if device is None or (action := device.action(actions)) is None:
            self._hand_back()
            checked = self._decoder.checked_action(actions)
            return self._with_bonus(checked, self.env.step(actions), actions)
        result = self.env.step(actions)
        if (intrinsic := device.reward(action, result, self.extrinsic_coef)) is None:
            self._hand_back()
            self._host_steps_left = READ_EVERY  # moving tables there and back costs more than a few steps
            return self._with_bonus(device.host_action(action), result, actions)
        reward: Any = result[1]
        extrinsic = reward.reshape(-1).to(
            torch.float64 if reward.dtype == torch.float64 else torch.float32, copy=True
        )
        total = (self.extrinsic_coef * extrinsic + intrinsic).reshape(reward.shape)
        total = total.to(reward.dtype) if reward.is_floating_point() else total
        parts = {EXTRINSIC: extrinsic, INTRINSIC: intrinsic.to(extrinsic.dtype)}
        return result[0], total, result[2], result[3], with_entries(result[4], parts)

    def state_dict(self) -> State:
        self._hand_back()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._hand_back()
        super().load_state_dict(state)

    def _with_bonus(
        self, checked: Tree, result: Any, actions: Any
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        outcome = read_step(result, self._decoder.num_envs)
        obs, reward, terminated, truncated, info = result
        dtype = float_type(reward)
        intrinsic = self._intrinsic_reward(checked, obs, outcome.reward, outcome.done, info).astype(dtype)
        extrinsic = outcome.reward.astype(dtype)
        total = like(self.extrinsic_coef * extrinsic + intrinsic, reward)
        parts: dict[str, Any] = {EXTRINSIC: extrinsic, INTRINSIC: intrinsic}
        if isinstance(reward, torch.Tensor) and reward.is_cuda:
            parts = {key: to_tensor(values, reward.device) for key, values in parts.items()}
            there = device_of(obs) == device_of(actions) == reward.device
            if there and not self.frozen and self._sums is None:
                self._go_on_device(reward.device)
        return obs, total, terminated, truncated, with_entries(info, parts)

    def _go_on_device(self, device: torch.device) -> None:
        self._host_steps_left -= 1
        if self._host_steps_left < 0 and DeviceSteps.suits(self._decoder, self.intrinsic, device):
            self._device_steps = DeviceSteps(self._decoder, self.intrinsic, self._coverage, device)

    def _hand_back(self) -> None:
        device_steps, self._device_steps = self._device_steps, None
        if device_steps is not None:
            device_steps.hand_back()

    def close(self, **kwargs: Any) -> None:
        try:
            self._hand_back()
        finally:
            self.intrinsic.close()
            self.env.close(**kwargs)


def _rebuild(env: gymnasium.Env[Any, Any], **recipe: Any) -> BonusWrapper:
    """Envs made from one spec are handed the same objects, so each takes copies."""
    return BonusWrapper(env, **copy.deepcopy(recipe))
