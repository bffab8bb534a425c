"""From a bonus to the intrinsic reward that a learner adds to the task's."""

import copy
import os
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from explore.auto_beta import AutoBeta
from explore.bonuses.composite import leaves
from explore.core.arrays import Array, NumpyArray, Tree, same_kind, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, number
from explore.core.options import Count, Flag, Share, checked_options
from explore.core.schedule import AUTO, Coefficient, checked_beta, plain_coefficient
from explore.core.state import Saved, State, Stateful
from explore.core.transitions import Transitions, valid_rows
from explore.core.unlisted import Unlisted
from explore.logs.bonus_curves import BonusLog
from explore.logs.logger import Logger
from explore.networks.statistics import ReturnScale

LOG_EVERY = 1000
"""Transitions between points on the curves."""
UPDATE_EVERY = 512


class IntrinsicReward(Stateful):
    """r = β·b, or β·b/σ if normalised, where b is the bonus and σ the deviation of its discounted sum.

    It also calls the bonus's `update` when that is due, and writes its curves. Wrappers and agents each hold
    one, and a training loop of your own can too.

    Args:
        bonus: a built bonus, such as `make_bonus` returns.
        beta: the coefficient: a number, a `LinearSchedule`, any function of the transitions so far, or "auto",
            which follows the extrinsic reward in `Transitions.reward`. By default the bonus's own.
        normalize: whether to divide by σ. By default true for prediction errors and false for counts.
        gamma: the discount in σ.
        update_every: transitions between calls of `bonus.update`.
        log_dir: a folder for TensorBoard curves and pictures.
        probes: observations by name, whose pseudo-counts get curves.
        logger: in place of `log_dir`, for a caller that has one and decides when it is written.
    """

    stateful: ClassVar[Saved] = ("bonus", "scale", "steps")

    @checked_options
    def __init__(
        self,
        bonus: Bonus,
        beta: Coefficient | None = None,
        normalize: Flag | None = None,
        gamma: Share = 0.99,
        update_every: Count = UPDATE_EVERY,
        log_dir: str | os.PathLike[str] | None = None,
        *,
        probes: Mapping[str, Tree] | None = None,
        logger: Logger | None = None,
    ) -> None:
        if not isinstance(bonus, Bonus):
            raise InputError(
                f"IntrinsicReward takes a built bonus, not {bonus!r}. "
                "Build one with explore.make_bonus(name, observation_space, action_space)."
            )
        self.bonus = bonus
        self._unlisted = [Unlisted(part) for part in leaves(bonus)]
        self.logger = logger or Logger(log_dir)
        self._owns_logger = logger is None
        self.beta = checked_beta(bonus.default_beta if beta is None else beta)
        self._default_beta = self.beta if beta is None else None
        self.normalize = bonus.normalize_by_default if normalize is None else normalize
        self.update_every = update_every
        self.log = BonusLog(bonus, self.logger, probes)
        self.scale = ReturnScale(gamma)
        self._auto = AutoBeta()
        self.steps = 0
        """Valid transitions observed so far."""
        self._updated_at = 0
        self._raw: Any = np.zeros((0, 0), np.float32)

    @property
    def auto(self) -> "AutoBeta | None":
        """What sets the coefficient, if that is "auto"."""
        return self._auto if self.beta == AUTO else None

    @property
    def last_raw(self) -> NumpyArray:
        """The latest `observe`'s bonuses, [T, N], before they were scaled."""
        return np.atleast_2d(to_numpy(self._raw)).astype(np.float32, copy=False)

    @property
    def beta_now(self) -> float:
        """The coefficient of the next step."""
        return self._beta_at(self.steps)

    def observe(self, steps: Transitions, *, update: bool = True) -> Array:
        """The intrinsic rewards of new steps, which the bonus then remembers. Give each step once, in order.

        Returns float32 [T, N]: a tensor if the observations are tensors, and otherwise a NumPy array. Without
        `update`, an update of the bonus that comes due waits for a later call.
        """
        valid = valid_rows(steps, self.bonus.actions)
        beta = self._scheduled(valid) if callable(self.beta) else None
        extrinsic = None if self.auto is None else _extrinsic_rewards(steps, valid)
        bonuses = self.bonus.observe(steps)
        raw = self._raw = to_numpy(bonuses)
        normalized = self.scale.advance(raw, valid) if self.normalize else raw
        if extrinsic is not None:
            self._auto.add(normalized[valid], extrinsic)
        rewards = self._times_beta(normalized, beta)
        self.log.add_steps(steps.first, valid, raw, rewards, self.bonus.last_counts)
        self.log.add_frames(steps.next_obs, raw, valid)
        before = self.steps
        self.steps += int(np.count_nonzero(valid))
        if update and self.take_due_update():
            self.logger.add_losses(self.bonus.update())
        if self._owns_logger and self.steps // LOG_EVERY > before // LOG_EVERY:
            self.logger.write(self.steps)
        return rewards if bonuses is raw else same_kind(rewards, bonuses)

    def score(self, steps: Transitions) -> Array:
        """What `observe` would give each row now, as for a batch from replay. Changes nothing."""
        if self.auto is not None and not self.auto.steps:
            raise InputError(
                "A frozen bonus, or one that has observed nothing, has no rewards for beta='auto' to follow. Call "
                "load_state_dict with the training env's state_dict(), or give beta a number."
            )
        if self.normalize and not self.scale.count:
            raise InputError(
                "A frozen bonus, or one that has observed nothing, has no scale to be normalised by. Call "
                "load_state_dict with the training env's state_dict(), or set normalize=False."
            )
        bonuses = self.bonus.score(steps)
        raw = to_numpy(bonuses)
        return same_kind(_product(self.beta_now, self.scale.scale(raw) if self.normalize else raw), bonuses)

    def scale_step(self, raw: Any, valid: Any = None) -> Any:
        """For a wrapper's fast path: the intrinsic rewards of a step whose bonuses it has computed.

        They are one float, or a tensor [1, N]. This never waits for a device, so every row counts as valid
        until the step is given to `catch_up`.
        """
        self._raw = raw
        rewards = self._times_beta(self.scale.advance(raw, valid) if self.normalize else raw)
        self.steps += 1 if valid is None else raw.shape[1]
        return rewards

    def catch_up(
        self, steps: Transitions, raw: NumpyArray, rewards: NumpyArray, counts: NumpyArray | None
    ) -> None:
        """Finish with the steps that `scale_step` has had: discount invalid ones, inform beta="auto", and log.

        Of `steps`, only `first`, `valid` and `reward` are read.
        """
        self.steps -= int(np.count_nonzero(~steps.valid))
        self._raw = raw[-1:]
        if self.auto is not None:
            normalized = rewards.astype(float) / self.auto.beta
            for time, valid in enumerate(steps.valid):
                self.auto.add(normalized[time, valid], steps.reward[time, valid])
        self.log.add_steps(steps.first, steps.valid, raw, rewards, counts)

    def follow_clipped_rewards(self, limit: float) -> None:
        """For a learner that clips the task's rewards to ± `limit`, which beta="auto" must then do too."""
        self._auto.limit = limit or None

    def take_due_update(self) -> bool:
        """Whether an update of the bonus has come due, which the caller must then make."""
        due = self.steps // self.update_every > self._updated_at // self.update_every
        if due:
            self._updated_at = self.steps
        return due

    def settings(self) -> dict[str, Any]:
        """As a file can hold them. A beta that is the user's own function becomes None."""
        return {
            "beta": plain_coefficient(self.beta),
            "normalize": self.normalize,
            "update_every": self.update_every,
        }

    def close(self) -> None:
        """Write the last points and pictures."""
        self.logger.write(self.steps, last=True)

    def state_dict(self) -> State:
        state = super().state_dict() | ({} if self.auto is None else {AUTO: self.auto.state_dict()})
        if any(unlisted := [each.saved() for each in self._unlisted]):
            state["unlisted"] = unlisted
        return state | (self.logger.position() if self._owns_logger else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state that does not fit is refused, and nothing changes."""
        scale, auto = ReturnScale(self.scale.gamma), copy.copy(self._auto)
        try:
            scale.load_state_dict(state["scale"])
            auto.load_state_dict(state.get(AUTO) or AutoBeta().state_dict())
            bonus_state, steps = state["bonus"], state["steps"]
        except (LookupError, TypeError) as error:
            raise InputError(f"That is not the state of an IntrinsicReward: it lacks {error}.") from error
        self.bonus.load_state_dict(bonus_state)
        if self.beta == self._default_beta:  # which is that of the state's format
            self.beta = self._default_beta = checked_beta(self.bonus.default_beta)
        for unlisted, saved in zip(self._unlisted, state.get("unlisted", ()), strict=False):
            unlisted.load(saved)
        if steps != self.steps:  # the steps that are still to be logged have been undone
            self.logger.discard()
        self.scale, self._auto, self.steps = scale, auto, steps
        self._updated_at = self.steps
        if self._owns_logger:
            self.logger.resume_from(self.steps, state)

    def _times_beta(self, bonuses: Any, beta: Any = None) -> Any:
        beta = self.beta_now if beta is None else beta
        if not isinstance(self.beta, float) and np.size(beta):
            self.logger.set("bonus/beta", np.ravel(beta)[-1])
        return _product(beta, bonuses)

    def _scheduled(self, valid: NumpyArray) -> NumpyArray:
        """The coefficient of each of T steps, as [T, 1]."""
        per_step = valid.sum(axis=1)
        starts = self.steps + per_step.cumsum() - per_step
        return np.array([[self._beta_at(step)] for step in starts.tolist()]).reshape(-1, 1)

    def _beta_at(self, step: int) -> float:
        if isinstance(self.beta, str):
            return self._auto.beta
        return number("beta", self.beta(step)) if callable(self.beta) else self.beta


def _product(beta: Any, bonuses: Any) -> Any:
    """β·b, rounded once to float32, so that it is the same on every path."""
    if isinstance(bonuses, float):
        return float(np.float32(beta * bonuses))
    if isinstance(bonuses, np.ndarray):
        return (beta * bonuses.astype(float)).astype(np.float32)
    return (beta * bonuses.double()).float()


def _extrinsic_rewards(steps: Transitions, valid: NumpyArray) -> NumpyArray:
    """Those of the valid rows."""
    rewards = None if steps.reward is None else to_numpy(steps.reward)
    if rewards is None or rewards.shape != valid.shape or not np.isfinite(rewards[valid]).all():
        raise InputError(
            f"beta='auto' needs extrinsic rewards as Transitions(reward=...): finite, and of shape {valid.shape}."
        )
    return np.asarray(rewards[valid], float)
