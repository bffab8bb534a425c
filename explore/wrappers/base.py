"""What every bonus wrapper shares: it decodes steps, scores them, writes curves and keeps state."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.bonuses.registry import BonusChoice
from explore.core.arrays import Array, NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, flag
from explore.core.options import Count, Weight, checked_options
from explore.core.schedule import Coefficient, checked_beta
from explore.core.state import State, pack_state, unpack_state
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import Coverage
from explore.logs.logger import Logger
from explore.recipe import BonusRecipe
from explore.reward import LOG_EVERY, UPDATE_EVERY, IntrinsicReward
from explore.steps.decoder import StepDecoder
from explore.steps.envs import layers, sub_envs
from explore.steps.infos import numbers, with_entries
from explore.steps.values import as_floats, like

EXTRINSIC, INTRINSIC = "extrinsic_reward", "intrinsic_reward"
_OWN_KEYWORDS = ("beta", "normalize", "update_every", "extrinsic_coef", "frozen", "log_dir", "probes")
_STEPS_IN_A_MINIBATCH = 8


class BonusWrapperBase:
    """What `wrap` and `attach` return, whatever the kind of env."""

    @checked_options
    def _attach_bonus(
        self,
        decoder: StepDecoder,
        bonus: BonusChoice,
        *,
        beta: Coefficient | None = None,
        normalize: bool | None = None,
        update_every: Count | None = None,
        extrinsic_coef: Weight | None = None,
        frozen: bool = False,
        log_dir: str | os.PathLike[str] | None = None,
        probes: Mapping[str, Tree] | None = None,
        defaults: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        """`wrap` describes the keywords. `defaults` are options for a bonus that takes them."""
        self._decoder = decoder
        settings = {"beta": beta, "normalize": normalize, "update_every": update_every}
        self._given = {name for name, value in settings.items() if value is not None}
        self._given |= set() if extrinsic_coef is None else {"extrinsic_coef"}
        self.extrinsic_coef: float = 1.0 if extrinsic_coef is None else extrinsic_coef
        defaults = dict(defaults or {})
        # With thousands of envs, the usual sizes would mean many optimiser steps for each step of the envs.
        if (rows := _STEPS_IN_A_MINIBATCH * decoder.num_envs) > UPDATE_EVERY:
            defaults["batch_size"] = rows
            settings["update_every"] = update_every or rows
        self.recipe = BonusRecipe(bonus, options, probes=probes, **settings)
        spaces = decoder.observations.space, decoder.actions.space
        self.intrinsic = self.recipe.build(*spaces, defaults, Logger(log_dir), _OWN_KEYWORDS)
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
    def chosen_beta(self) -> float | None:
        """The coefficient now, if it was given as a number or a schedule."""
        return self.intrinsic.beta_now if "beta" in self._given and self.intrinsic.auto is None else None

    @property
    def bonus(self) -> Bonus:
        """The one bonus that all sub-envs share."""
        return self.intrinsic.bonus

    def state_dict(self) -> State:
        """The bonus, its normaliser, the number of steps observed, the places visited, and the settings."""
        settings = self.intrinsic.settings() | {"extrinsic_coef": self.extrinsic_coef}
        own = {"coverage": self._coverage.state_dict(), "settings": settings}
        return self.intrinsic.state_dict() | own | self.intrinsic.logger.position()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a saved state. A setting that this wrapper was given wins over the saved one."""
        if not isinstance(state, Mapping) or not state.keys() >= set(IntrinsicReward.stateful):
            raise InputError("That is not what a wrapped env's state_dict() returns.")
        # Format 1 has neither settings nor coverage.
        saved = {name: value for name, value in state.get("settings", {}).items() if name not in self._given}
        intrinsic = self.intrinsic
        if saved.get("beta", 0) is None:
            raise InputError("The saved beta was a function. Pass it again as beta=.")
        beta = checked_beta(saved["beta"]) if "beta" in saved else None
        intrinsic.load_state_dict(state)
        intrinsic.beta = intrinsic.beta if beta is None else beta
        intrinsic.normalize = saved.get("normalize", intrinsic.normalize)
        intrinsic.update_every = saved.get("update_every", intrinsic.update_every)
        self.extrinsic_coef = saved.get("extrinsic_coef", self.extrinsic_coef)
        if "coverage" in state:
            self._coverage.load_state_dict(state["coverage"])
        intrinsic.logger.resume_from(intrinsic.steps, state)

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
        """[2, N]: the extrinsic and intrinsic rewards since the last call, which no outer wrapper can hide.

        Nothing is summed before the first call.
        """
        sums = self._sums
        self._sums = np.zeros((2, self._decoder.num_envs))
        return self._sums.copy() if sums is None else sums

    def _add_bonus(self, reward: Any, extrinsic: Any, intrinsic: Any) -> tuple[Any, dict[str, Any]]:
        """The reward to return, in the form of the env's own `reward`, and the two entries for the info."""
        if self._sums is not None:
            self._sums[0] += to_numpy(extrinsic)
            self._sums[1] += to_numpy(intrinsic)
        total = like(self.extrinsic_coef * extrinsic + intrinsic, reward)
        return total, {EXTRINSIC: extrinsic, INTRINSIC: intrinsic}

    def _add_bonus_to_batch(
        self, reward: Any, info: Any, extrinsic: Array, intrinsic: Array
    ) -> tuple[Any, Any]:
        """The reward and the info of N envs."""
        total, parts = self._add_bonus(reward, as_floats(extrinsic, reward), as_floats(intrinsic, reward))
        return total, with_entries(info, parts)

    def _intrinsic_reward(
        self, action: Tree, obs: Tree, reward: NumpyArray, done: NumpyArray, info: Any
    ) -> NumpyArray:
        """Decode a step of N envs, show it to the bonus, and log it. Returns [N]."""
        self._decoder.counts_rewards = self.extrinsic_coef != 0
        steps = self._decoder.with_known_successors(self._decoder.step(action, obs, done, info, reward))
        if self.frozen:
            return np.asarray(self.intrinsic.score(steps)[0])
        before = self.intrinsic.steps
        if self.extrinsic_coef != 1:
            steps = dataclasses.replace(steps, reward=self.extrinsic_coef * steps.reward)
        rewards = self.intrinsic.observe(steps)
        log_extrinsic_reward(self.intrinsic.logger, self.extrinsic_coef * reward)
        self._coverage.add(steps.next_obs, steps.valid[0], info)
        self._write_curves(due=self.intrinsic.steps // LOG_EVERY > before // LOG_EVERY)
        return np.asarray(rewards[0])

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
