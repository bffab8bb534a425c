"""`wrap`: an env whose reward includes a bonus."""

import copy
import dataclasses
import functools
import os
import sys
from collections.abc import Mapping
from typing import Any, SupportsFloat, overload

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from explore.arrays import NumpyArray, Tree, same_kind, to_numpy
from explore.autoreset import StepDecoder
from explore.bonus import Bonus
from explore.errors import InputError, flag, number
from explore.logs.bonus_log import log_task_reward
from explore.logs.coverage import Coverage, batched_info
from explore.logs.curves import Curves
from explore.payer import BonusChoice, Payer, resolve_bonus
from explore.schedule import Coefficient
from explore.spaces import Codec
from explore.state import State

EXTRINSIC, INTRINSIC = "extrinsic_reward", "intrinsic_reward"
_LOG_EVERY = 1000  # transitions


class Paying:
    """What every bonus wrapper shares: it decodes steps, pays for them and writes curves."""

    def _start_paying(
        self,
        decoder: StepDecoder,
        bonus: BonusChoice,
        *,
        beta: Coefficient | None = None,
        normalize: bool | None = None,
        update_every: int = 512,
        task_weight: float = 1.0,
        frozen: bool = False,
        log_dir: str | os.PathLike[str] | None = None,
        probes: Mapping[str, Tree] | None = None,
        defaults: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        own = ("beta", "normalize", "update_every", "task_weight", "frozen", "log_dir", "probes")
        spaces = decoder.observations.space, decoder.actions.space
        built = resolve_bonus(bonus, *spaces, options, own, **(defaults or {}))
        self._decoder = decoder
        self.payer = Payer(
            built, Curves(log_dir), beta=beta, normalize=normalize, update_every=update_every, probes=probes
        )
        self._coverage = Coverage(decoder.observations, self.payer.curves)
        self.task_weight = number("task_weight", task_weight, low=0)
        self.freeze(frozen)

    def freeze(self, frozen: bool = True) -> None:
        """While frozen, steps are paid their `score`: nothing is counted, learned or logged."""
        if flag("frozen", frozen) and self.bonus.episodic:
            raise InputError(
                f"{type(self.bonus).__name__} is episodic, so it cannot be paid without remembering."
            )
        self.frozen = frozen

    @property
    def bonus(self) -> Bonus:
        """The one bonus that all sub-envs share."""
        return self.payer.bonus

    def state_dict(self) -> State:
        """The bonus, its normaliser and the number of steps paid for."""
        return self.payer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.payer.load_state_dict(state)
        self.payer.curves.go_on_from(self.payer.steps)

    @property
    def bonus_state(self) -> State:
        """The state as an attribute, which is how an `AsyncVectorEnv` reaches each worker's own."""
        return self.state_dict()

    @bonus_state.setter
    def bonus_state(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict(state)

    def _pay(
        self, action: Tree, obs: Tree, reward: NumpyArray, ended: NumpyArray, info: Mapping[str, Any]
    ) -> NumpyArray:
        steps, before = self._decoder.step(action, obs, ended, info, reward), self.payer.steps
        if self.frozen:
            return np.asarray(self.payer.score(steps)[0])
        scaled: NumpyArray = self.payer.pay(steps)[0]
        log_task_reward(self.payer.curves, self.task_weight * reward)
        self._coverage.add(steps.next_obs, steps.valid[0], info)
        self._write_curves(due=self.payer.steps // _LOG_EVERY > before // _LOG_EVERY)
        return scaled

    def _write_curves(self, due: bool) -> None:
        if due:
            self.payer.curves.write(self.payer.steps)
            self.payer.curves.flush()  # the loop around a wrapper may never close it

    def _stop_paying(self) -> None:
        self.payer.curves.write(self.payer.steps, last=True)
        self.payer.curves.close()


class BonusWrapper(Paying, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single env with a bonus. Made by `wrap`."""

    def __init__(self, env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> None:
        gymnasium.Wrapper.__init__(self, env)
        # Next-step decoding also covers an inner Autoreset wrapper, whose reset step is no transition.
        decoder = StepDecoder(env.observation_space, env.action_space, 1, AutoresetMode.NEXT_STEP)
        self._start_paying(decoder, bonus, **settings)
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
        obs, info = self.env.reset(seed=seed, options=options)
        self._decoder.reset(_batch_of_one(self._decoder.observations, obs))
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        checked = self._decoder.checked_action(_batch_of_one(self._decoder.actions, action))
        obs, reward, terminated, truncated, info = self.env.step(action)
        batch = _batch_of_one(self._decoder.observations, obs)
        ended = np.array([terminated or truncated], bool)
        intrinsic = float(
            self._pay(checked, batch, np.array([float(reward)]), ended, batched_info([info]))[0]
        )
        # Both are floats because a vector env takes each info array's dtype from the first env.
        extrinsic = float(reward)
        return (
            obs,
            self.task_weight * extrinsic + intrinsic,
            terminated,
            truncated,
            {**info, EXTRINSIC: extrinsic, INTRINSIC: intrinsic},
        )

    def close(self) -> None:
        self._stop_paying()
        self.env.close()


class VectorBonusWrapper(Paying, VectorWrapper):
    """A vector env whose sub-envs share one bonus. Made by `wrap`."""

    def __init__(self, env: VectorEnv[Any, Any, Any], bonus: BonusChoice, **settings: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._start_paying(StepDecoder.for_env(env), bonus, **settings)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # The options go down as a copy, because vector envs remove the mask from them.
        obs, info = self.env.reset(seed=seed, options=None if options is None else dict(options))
        self._decoder.reset(obs, (options or {}).get("reset_mask"))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        checked = self._decoder.checked_action(actions)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        intrinsic = self._pay(
            checked, obs, to_numpy(reward), to_numpy(terminated) | to_numpy(truncated), info
        )
        parts = {EXTRINSIC: to_numpy(reward).astype(float), INTRINSIC: intrinsic.astype(float)}
        masks = {f"_{key}": np.ones(self.num_envs, bool) for key in parts}
        total = same_kind(self.task_weight * parts[EXTRINSIC] + parts[INTRINSIC], reward)
        return obs, total, terminated, truncated, {**info, **parts, **masks}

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
    """Add an exploration bonus to the reward of a Gymnasium env or vector env, or of an SB3 VecEnv.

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
        settings: any other keyword goes to the bonus.
    """
    refuse_second_bonus(env)
    if isinstance(env, gymnasium.Env):
        return BonusWrapper(env, bonus, **settings)
    if isinstance(env, VectorEnv):
        return VectorBonusWrapper(env, bonus, **settings)
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")  # whoever has a VecEnv has imported this
    if sb3 is not None and isinstance(env, sb3.VecEnv):
        from explore.sb3 import wrap_vec_env

        return wrap_vec_env(env, bonus, **settings)
    raise InputError(f"wrap takes a gymnasium Env or VectorEnv, or an SB3 VecEnv, not {env!r}.")


def refuse_second_bonus(env: Any) -> None:
    if find_wrapper(env) is not None:
        raise InputError(
            "This env already has a bonus. To pay two, wrap it once with explore.Sum(first, second)."
        )


def find_wrappers(env: Any) -> list[Paying]:
    """The bonus wrappers in or under `env`, looking into sub-envs that live in this process."""
    if isinstance(env, Paying):
        return [env]
    attributes = getattr(env, "__dict__", {})
    inner = [attributes[name] for name in ("env", "venv") if name in attributes] or attributes.get("envs", ())
    return [wrapper for each in inner for wrapper in find_wrappers(each)]


def find_wrapper(env: Any) -> Paying | None:
    return next(iter(find_wrappers(env)), None)


def _rebuild(env: gymnasium.Env[Any, Any], **recipe: Any) -> BonusWrapper:
    """Envs made from one spec are handed the same objects, so each takes copies."""
    return BonusWrapper(env, **copy.deepcopy(recipe))


def _batch_of_one(codec: Codec, value: Tree) -> Tree:
    return codec.join([array[None] for array in codec.split(value)])
