"""`wrap`: an env whose reward includes a bonus."""

import copy
import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, SupportsFloat, overload

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from explore.autoreset import StepDecoder
from explore.boundary.batched import as_vector_env, is_batched
from explore.boundary.infos import with_entries
from explore.boundary.layers import layers, sub_envs
from explore.boundary.values import float_type, like, read_reset, read_step
from explore.errors import InputError
from explore.payer import BonusChoice
from explore.wrapper_base import EXTRINSIC, INTRINSIC, Paying

__all__ = [
    "EXTRINSIC",
    "INTRINSIC",
    "BonusWrapper",
    "Paying",
    "VectorBonusWrapper",
    "find_wrapper",
    "find_wrappers",
    "refuse_second_bonus",
    "wrap",
]


class BonusWrapper(Paying, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single env with a bonus. Made by `wrap`."""

    def __init__(self, env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._start_paying(StepDecoder.for_env(env), bonus, **settings)
        self._recipe = {"bonus": bonus, **settings, "log_dir": None}

    @functools.cached_property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner spec plus this wrapper. Envs made from it get their own bonus and write no curves."""
        if self.env.spec is None:
            return None
        own = WrapperSpec(type(self).__name__, f"{__name__}:_rebuild", copy.deepcopy(self._recipe))
        wrappers = (*self.env.spec.additional_wrappers, own)
        # The same seed and action pay less the second time, which Gymnasium's checker must be told.
        return dataclasses.replace(self.env.spec, nondeterministic=True, additional_wrappers=wrappers)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = read_reset(self.env.reset(seed=seed, options=options))
        self._decoder.reset(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        checked = self._decoder.checked_action(action)
        outcome = read_step(result := self.env.step(action), 1)
        obs, reward, terminated, truncated, info = result
        intrinsic = self._pay(checked, obs, outcome.reward, outcome.done, [info])
        total = self.task_weight * outcome.reward + intrinsic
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
        self._stop_paying()
        self.env.close()


class VectorBonusWrapper(Paying, VectorWrapper):
    """A vector env whose sub-envs share one bonus. Made by `wrap`."""

    def __init__(self, env: Any, bonus: BonusChoice, **settings: Any) -> None:
        env = as_vector_env(env)
        # In this order, because Gymnasium 1.2 closes a wrapper that is dropped, a refused one too.
        self._start_paying(StepDecoder.for_env(env), bonus, **settings)
        VectorWrapper.__init__(self, env)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """TorchRL reads this from the outermost env."""
        return self._decoder.mode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # The options go down as a copy, because vector envs remove the mask from them.
        obs, info = read_reset(self.env.reset(seed=seed, options=None if options is None else dict(options)))
        self._decoder.reset(obs, (options or {}).get("reset_mask"))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        checked = self._decoder.checked_action(actions)
        outcome = read_step(result := self.env.step(actions), self._decoder.num_envs)
        obs, reward, terminated, truncated, info = result
        dtype = float_type(reward)
        intrinsic = self._pay(checked, obs, outcome.reward, outcome.done, info).astype(dtype)
        extrinsic = outcome.reward.astype(dtype)
        total = like(self.task_weight * extrinsic + intrinsic, reward)
        return (
            obs,
            total,
            terminated,
            truncated,
            with_entries(info, {EXTRINSIC: extrinsic, INTRINSIC: intrinsic}),
        )

    def close(self, **kwargs: Any) -> None:
        self._stop_paying()
        self.env.close(**kwargs)


@overload
def wrap(env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> BonusWrapper: ...
@overload
def wrap(env: VectorEnv[Any, Any, Any], bonus: BonusChoice, **settings: Any) -> VectorBonusWrapper: ...
@overload
def wrap(env: Any, bonus: BonusChoice, **settings: Any) -> Any: ...
def wrap(env: Any, bonus: BonusChoice, **settings: Any) -> Any:
    """Add an exploration bonus to the reward of a Gymnasium env, a batched env or an SB3 VecEnv.

    The reward becomes `info["extrinsic_reward"] + info["intrinsic_reward"]`, the second already scaled.

    Args:
        bonus: a name such as "cts", or a `Bonus`.
        beta: the coefficient: a number, a `LinearSchedule` or any function of the transitions
            so far. By default the bonus's own.
        normalize: whether to divide the bonus by the running deviation of its discounted sum.
            By default true for prediction errors and false for counts.
        update_every: transitions between calls of `bonus.update`, over all sub-envs. By default 512.
        task_weight: multiplies the task's part of the reward; 0 leaves the bonus alone. The info stays true.
        frozen: pay without counting or learning, for evaluation. `env.freeze()` does the same later.
        log_dir: a folder for TensorBoard curves and pictures.
        probes: observations by name, whose pseudo-counts get curves. Each is one observation or a batch.
        settings: any other keyword goes to the bonus. Give each run its own `seed`: `reset` seeds only the env.
    """
    refuse_second_bonus(env)
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")  # whoever has a VecEnv has imported this
    if sb3 is not None and isinstance(env, sb3.VecEnv):
        from explore.sb3 import wrap_vec_env

        return wrap_vec_env(env, bonus, **settings)
    if is_batched(env):
        return VectorBonusWrapper(env, bonus, **settings)
    if isinstance(env, gymnasium.Env):
        return BonusWrapper(env, bonus, **settings)
    if hasattr(env, "possible_agents"):
        raise InputError(
            "A PettingZoo env must be batched first, by SuperSuit's pettingzoo_env_to_vec_env_v1."
        )
    raise InputError(
        f"wrap takes a gymnasium Env or VectorEnv, another env with num_envs, or an SB3 VecEnv, not {env!r}."
    )


def refuse_second_bonus(env: Any) -> None:
    if find_wrapper(env) is not None:
        raise InputError(
            "This env already has a bonus. To pay two, wrap it once with explore.Sum(first, second)."
        )


def find_wrappers(env: Any) -> list[Paying]:
    """The bonus wrappers in or under `env`, looking into sub-envs that live in this process."""
    own = [layer for layer in layers(env) if isinstance(layer, Paying)]
    return own[:1] or [wrapper for each in sub_envs(env) for wrapper in find_wrappers(each)]


def find_wrapper(env: Any) -> Paying | None:
    return next(iter(find_wrappers(env)), None)


def _rebuild(env: gymnasium.Env[Any, Any], **recipe: Any) -> BonusWrapper:
    """Envs made from one spec are handed the same objects, so each takes copies."""
    return BonusWrapper(env, **copy.deepcopy(recipe))
