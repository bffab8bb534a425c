"""Turning a bonus into reward. Wrappers and agents all pay through this."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from explore.arrays import NumpyArray, Tree, to_numpy
from explore.bonus import Bonus
from explore.bonuses.normalized import ReturnScale
from explore.errors import InputError, flag, integer, number, unknown
from explore.formula import is_formula
from explore.logs.bonus_log import BonusLog
from explore.logs.curves import Curves
from explore.registry import known_options, make_bonus
from explore.schedule import Coefficient, checked_coefficient
from explore.state import Stateful
from explore.transitions import PaidOnHost, Transitions

BonusChoice: TypeAlias = str | type[Bonus] | Bonus


class Payer(Stateful):
    """Holds what a bonus does not: its coefficient, its normaliser, when it is updated and its curves.

    Args:
        beta: the coefficient, or its schedule. By default the bonus's own.
        normalize: whether to divide by the running deviation of the discounted sum. By default
            true for prediction errors and false for counts.
        gamma: the discount of that sum.
        update_every: transitions between calls of `bonus.update`.
        probes: observations by name, whose pseudo-counts get curves.
    """

    stateful = ("bonus", "scale", "steps")

    def __init__(
        self,
        bonus: Bonus,
        curves: Curves,
        *,
        beta: Coefficient | None = None,
        normalize: bool | None = None,
        gamma: float = 0.99,
        update_every: int = 512,
        probes: Mapping[str, Tree] | None = None,
    ) -> None:
        self.bonus, self.curves = bonus, curves
        self.beta = checked_coefficient("beta", bonus.default_beta if beta is None else beta)
        self.normalize = bonus.normalize_by_default if normalize is None else flag("normalize", normalize)
        self.update_every = integer("update_every", update_every)
        self.log = BonusLog(bonus, curves, probes)
        self.scale = ReturnScale(gamma)
        self.steps = 0
        """Valid transitions paid for so far."""
        self.last_raw: NumpyArray = np.zeros((0, 0), np.float32)

    @property
    def beta_now(self) -> float:
        return self._beta_at(self.steps)

    def pay(self, steps: Transitions) -> NumpyArray:
        """Observe `steps`, and return the scaled bonus as float32 [T, N]."""
        valid = to_numpy(steps.valid)
        betas: Any = self._scheduled(valid) if callable(self.beta) else np.float64(self.beta)
        raw = self.last_raw = to_numpy(self.bonus.observe(PaidOnHost(**vars(steps))))
        scaled: NumpyArray = (betas * (self.scale.advance(raw, valid) if self.normalize else raw)).astype(
            np.float32
        )
        self.log.add(steps.next_obs, valid, raw, scaled)
        if callable(self.beta):
            self.curves.set("bonus/beta", betas[-1, 0])
        before, self.steps = self.steps, self.steps + int(np.count_nonzero(valid))
        if self.steps // self.update_every > before // self.update_every:
            self.curves.add_losses(self.bonus.update())
        return scaled

    def score(self, steps: Transitions) -> NumpyArray:
        """What `pay` would pay each row now. Changes nothing."""
        if self.normalize and not self.scale.count:
            raise InputError(
                "A frozen bonus has no scale to be normalised by. Call load_state_dict with the "
                "training env's state_dict(), or set normalize=False."
            )
        raw = to_numpy(self.bonus.score(PaidOnHost(**vars(steps))))
        return (self.beta_now * (self.scale.scale(raw) if self.normalize else raw)).astype(np.float32)

    def _scheduled(self, valid: NumpyArray) -> NumpyArray:
        """The coefficient of each of T steps, as [T, 1]."""
        per_step = valid.sum(axis=1)
        starts = self.steps + per_step.cumsum() - per_step
        return np.array([[self._beta_at(step)] for step in starts.tolist()])

    def _beta_at(self, step: int) -> float:
        return number("beta", self.beta(step)) if callable(self.beta) else self.beta


def resolve_bonus(
    bonus: BonusChoice,
    observation_space: Space[Any],
    action_space: Space[Any],
    options: dict[str, Any],
    caller_options: Sequence[str] = (),
    **defaults: Any,
) -> Bonus:
    """A ready bonus for these spaces. One built here is also given those `defaults` that it takes.

    `caller_options` are the keywords that sat beside `options`, which a misspelt one may have meant.
    """
    if not isinstance(bonus, Bonus):
        known = known_options(bonus)
        for option in () if is_formula(bonus) else options.keys() - known:
            raise unknown("option", option, [*known, *caller_options])
        defaults = {name: value for name, value in defaults.items() if name in known}
        return make_bonus(bonus, observation_space, action_space, **defaults | options)
    if options:
        raise InputError(
            f"{', '.join(options)} cannot be set on a bonus that is already built. Give its name."
        )
    for role, own, given in (
        ("observations", bonus.observation_space, observation_space),
        ("actions", bonus.action_space, action_space),
    ):
        if own != given and (own.shape != given.shape or type(own) is not type(given)):
            raise InputError(f"The bonus was built for {role} in {own}, but one env's are in {given}.")
    return bonus
