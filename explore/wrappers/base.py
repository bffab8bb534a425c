"""What every bonus wrapper shares: it decodes steps, scores them, writes curves and keeps state."""

import dataclasses
import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.bonuses.registry import BonusChoice, resolve_bonus
from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, flag, number
from explore.core.schedule import Coefficient, checked_beta, plain_coefficient
from explore.core.state import State
from explore.core.transitions import Transitions
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import Coverage
from explore.logs.logger import Logger
from explore.reward import LOG_EVERY, UPDATE_EVERY, IntrinsicReward
from explore.steps.decoder import StepDecoder
from explore.steps.envs import layers, sub_envs
from explore.steps.infos import numbers

EXTRINSIC, INTRINSIC = "extrinsic_reward", "intrinsic_reward"
OWN_OPTIONS = ("beta", "normalize", "update_every", "extrinsic_coef", "frozen", "log_dir", "probes")
"""The keywords of `wrap` that do not go to the bonus."""
_STEPS_IN_A_MINIBATCH = 8


class BonusWrapperBase:
    """What `wrap` and `attach` return, whatever the kind of env."""

    def _attach_bonus(
        self,
        decoder: StepDecoder,
        bonus: BonusChoice,
        *,
        beta: Coefficient | None = None,
        normalize: bool | None = None,
        update_every: int | None = None,
        extrinsic_coef: float | None = None,
        frozen: bool = False,
        log_dir: str | os.PathLike[str] | None = None,
        probes: Mapping[str, Tree] | None = None,
        defaults: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        settings = {
            "beta": beta,
            "normalize": normalize,
            "update_every": update_every,
            "extrinsic_coef": extrinsic_coef,
        }
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        self._decoder, self._given = decoder, set(given)
        self.extrinsic_coef = number("extrinsic_coef", given.pop("extrinsic_coef", 1.0), low=0)
        spaces = decoder.observations.space, decoder.actions.space
        # With thousands of envs, the usual sizes would mean many optimiser steps for each step of the envs.
        rows, defaults = _STEPS_IN_A_MINIBATCH * decoder.num_envs, dict(defaults or {})
        if rows > UPDATE_EVERY:
            defaults["batch_size"] = rows
            given.setdefault("update_every", rows)
        built = resolve_bonus(bonus, *spaces, options, OWN_OPTIONS, **defaults)
        self.intrinsic = IntrinsicReward(built, logger=Logger(log_dir), probes=probes, **given)
        self._coverage = Coverage(decoder.observations, self.intrinsic.logger)
        self._sums: NumpyArray | None = None
        self._warned_of_relabelling = False
        self.freeze(frozen)

    def freeze(self, frozen: bool = True) -> None:
        """While frozen, steps get their `score`: nothing is counted, learned or logged."""
        if flag("frozen", frozen) and self.bonus.episodic:
            raise InputError(
                f"{type(self.bonus).__name__} is episodic, so it cannot score a step without remembering."
            )
        self.frozen = frozen

    @property
    def bonus(self) -> Bonus:
        """The one bonus that all sub-envs share."""
        return self.intrinsic.bonus

    def state_dict(self) -> State:
        """The bonus, its normaliser, the number of steps observed, the places visited, and the settings."""
        settings = {
            "beta": plain_coefficient(self.intrinsic.beta),
            "normalize": self.intrinsic.normalize,
            "update_every": self.intrinsic.update_every,
            "extrinsic_coef": self.extrinsic_coef,
        }
        return self.intrinsic.state_dict() | {"coverage": self._coverage.state_dict(), "settings": settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a saved state. A setting that this wrapper was given wins over the saved one."""
        if not isinstance(state, Mapping) or not state.keys() >= set(IntrinsicReward.stateful):
            raise InputError("That is not what a wrapped env's state_dict() returns.")
        # Release 0.1.0 saved neither settings nor coverage.
        saved = {name: value for name, value in state.get("settings", {}).items() if name not in self._given}
        intrinsic = self.intrinsic
        if saved.get("beta", 0) is None:
            raise InputError("The saved beta was a function. Pass it again as beta=.")
        beta = checked_beta(saved["beta"]) if "beta" in saved else intrinsic.beta
        intrinsic.load_state_dict(state)
        intrinsic.beta, intrinsic.normalize = beta, saved.get("normalize", intrinsic.normalize)
        intrinsic.update_every = saved.get("update_every", intrinsic.update_every)
        self.extrinsic_coef = saved.get("extrinsic_coef", self.extrinsic_coef)
        if "coverage" in state:
            self._coverage.load_state_dict(state["coverage"])
        intrinsic.logger.go_on_from(intrinsic.steps)

    @property
    def bonus_state(self) -> bytes:
        """The state as an attribute, which is how an `AsyncVectorEnv` reaches each worker's own.

        It is bytes, because tensors would leave a worker through /dev/shm, which is small in containers.
        """
        return pack_state(self.state_dict())

    @bonus_state.setter
    def bonus_state(self, packed: bytes) -> None:
        self.load_state_dict(unpack_state(packed))

    def take_sums(self) -> NumpyArray:
        """[2, N]: the extrinsic and intrinsic rewards since the last call, which no outer wrapper can hide."""
        sums, self._sums = self._sums, np.zeros((2, self._decoder.num_envs))
        return self._sums.copy() if sums is None else sums

    def _intrinsic_reward(
        self, action: Tree, obs: Tree, reward: NumpyArray, done: NumpyArray, info: Any
    ) -> NumpyArray:
        """The scaled bonus, [N]."""
        steps = self._decoder.seen(self._decoder.step(action, obs, done, info, reward))
        scaled: NumpyArray = (
            to_numpy(self.intrinsic.score(steps))[0] if self.frozen else self._observe(steps, reward, info)
        )
        if self._sums is not None:
            self._sums += reward, scaled
        return scaled

    def _observe(self, steps: Transitions, reward: NumpyArray, info: Any) -> NumpyArray:
        before = self.intrinsic.steps
        if self.extrinsic_coef != 1:
            steps = dataclasses.replace(steps, reward=self.extrinsic_coef * steps.reward)
        scaled: NumpyArray = to_numpy(self.intrinsic.observe(steps))[0]
        log_extrinsic_reward(self.intrinsic.logger, self.extrinsic_coef * reward)
        self._coverage.add(steps.next_obs, steps.valid[0], info)
        self._write_curves(due=self.intrinsic.steps // LOG_EVERY > before // LOG_EVERY)
        return scaled

    def _relabelled(self, rewards: Any, *goals_and_info: Any, **keywords: Any) -> Any:
        """What a goal env's `compute_reward` gave, plus the bonus in each step's info."""
        info = goals_and_info[2] if len(goals_and_info) > 2 else keywords.get("info")
        bonuses = numbers(info, INTRINSIC, num_envs=np.size(rewards))
        if bonuses is None and not self._warned_of_relabelling:
            self._warned_of_relabelling = True
            warnings.warn(
                "compute_reward was not given the steps' infos, so relabelled rewards have no bonus. With "
                "HerReplayBuffer, use explore.sb3.attach in place of wrap, or set copy_info_dict=True.",
                stacklevel=1,
            )
        intrinsic = 0.0 if bonuses is None else np.nan_to_num(bonuses).reshape(np.shape(rewards))
        return self.extrinsic_coef * rewards + intrinsic

    def _write_curves(self, due: bool) -> None:
        if due:
            self.intrinsic.logger.write(self.intrinsic.steps)


def pack_state(state: State) -> bytes:
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def unpack_state(packed: bytes) -> State:
    return dict(torch.load(io.BytesIO(packed), weights_only=True))


def refuse_second_bonus(env: Any) -> None:
    if find_wrapper(env) is not None:
        raise InputError(
            "This env already has a bonus. To have two, wrap it once with explore.Sum(first, second)."
        )


def find_wrappers(env: Any) -> list[BonusWrapperBase]:
    """The bonus wrappers in or under `env`, looking into sub-envs that live in this process."""
    own = [layer for layer in layers(env) if isinstance(layer, BonusWrapperBase)]
    return own[:1] or [wrapper for each in sub_envs(env) for wrapper in find_wrappers(each)]


def find_wrapper(env: Any) -> BonusWrapperBase | None:
    return next(iter(find_wrappers(env)), None)
