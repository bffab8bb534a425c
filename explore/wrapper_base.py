"""What every bonus wrapper shares: it decodes steps, pays for them, writes curves and keeps state."""

import dataclasses
import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.arrays import NumpyArray, Tree
from explore.autoreset import StepDecoder
from explore.bonus import Bonus
from explore.boundary.infos import numbers
from explore.errors import InputError, flag, number
from explore.logs.bonus_log import log_task_reward
from explore.logs.coverage import Coverage
from explore.logs.curves import Curves
from explore.payer import BonusChoice, Payer, resolve_bonus
from explore.schedule import Coefficient, checked_coefficient, plain_coefficient
from explore.state import State
from explore.transitions import Transitions

EXTRINSIC, INTRINSIC = "extrinsic_reward", "intrinsic_reward"
OWN_OPTIONS = ("beta", "normalize", "update_every", "task_weight", "frozen", "log_dir", "probes")
"""The keywords of `wrap` that do not go to the bonus."""

_LOG_EVERY = 1000  # transitions


class Paying:
    def _start_paying(
        self,
        decoder: StepDecoder,
        bonus: BonusChoice,
        *,
        beta: Coefficient | None = None,
        normalize: bool | None = None,
        update_every: int | None = None,
        task_weight: float | None = None,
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
            "task_weight": task_weight,
        }
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        self._decoder, self._given = decoder, set(given)
        self.task_weight = number("task_weight", given.pop("task_weight", 1.0), low=0)
        spaces = decoder.observations.space, decoder.actions.space
        built = resolve_bonus(bonus, *spaces, options, OWN_OPTIONS, **(defaults or {}))
        self.payer = Payer(built, Curves(log_dir), probes=probes, **given)
        self._coverage = Coverage(decoder.observations, self.payer.curves)
        self._sums: NumpyArray | None = None
        self._warned_of_relabelling = False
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
        """The bonus, its normaliser, the number of steps paid for, the places visited, and the settings."""
        settings = {
            "beta": plain_coefficient(self.payer.beta),
            "normalize": self.payer.normalize,
            "update_every": self.payer.update_every,
            "task_weight": self.task_weight,
        }
        return self.payer.state_dict() | {"coverage": self._coverage.state_dict(), "settings": settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a saved state. A setting that this wrapper was given wins over the saved one."""
        if not isinstance(state, Mapping) or not state.keys() >= set(Payer.stateful):
            raise InputError("That is not what a wrapped env's state_dict() returns.")
        # Release 0.1.0 saved neither settings nor coverage.
        saved = {name: value for name, value in state.get("settings", {}).items() if name not in self._given}
        payer = self.payer
        if saved.get("beta", 0) is None:
            raise InputError("The saved beta was a function. Pass it again as beta=.")
        beta = checked_coefficient("beta", saved["beta"]) if "beta" in saved else payer.beta
        payer.load_state_dict(state)
        payer.beta, payer.normalize = beta, saved.get("normalize", payer.normalize)
        payer.update_every = saved.get("update_every", payer.update_every)
        self.task_weight = saved.get("task_weight", self.task_weight)
        if "coverage" in state:
            self._coverage.load_state_dict(state["coverage"])
        payer.curves.go_on_from(payer.steps)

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

    def _pay(self, action: Tree, obs: Tree, reward: NumpyArray, done: NumpyArray, info: Any) -> NumpyArray:
        """The scaled bonus, [N]."""
        steps = self._decoder.step(action, obs, done, info, reward)
        if self._decoder.unseen is not None:
            steps = dataclasses.replace(steps, valid=steps.valid & ~self._decoder.unseen)
        scaled: NumpyArray = self.payer.score(steps)[0] if self.frozen else self._observe(steps, reward, info)
        if self._sums is not None:
            self._sums += reward, scaled
        return scaled

    def _observe(self, steps: Transitions, reward: NumpyArray, info: Any) -> NumpyArray:
        before = self.payer.steps
        scaled: NumpyArray = self.payer.pay(steps)[0]
        log_task_reward(self.payer.curves, self.task_weight * reward)
        self._coverage.add(steps.next_obs, steps.valid[0], info)
        self._write_curves(due=self.payer.steps // _LOG_EVERY > before // _LOG_EVERY)
        return scaled

    def _relabelled(self, rewards: Any, *goals_and_info: Any, **keywords: Any) -> Any:
        """What a goal env's `compute_reward` gave, plus the bonus that each step's info shows it was paid."""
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
        return self.task_weight * rewards + intrinsic

    def _write_curves(self, due: bool) -> None:
        if due:
            self.payer.curves.write(self.payer.steps)

    def _stop_paying(self) -> None:
        self.payer.curves.write(self.payer.steps, last=True)


def pack_state(state: State) -> bytes:
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def unpack_state(packed: bytes) -> State:
    return dict(torch.load(io.BytesIO(packed), weights_only=True))
