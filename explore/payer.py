"""Turning a bonus into reward. Wrappers and agents all pay through this."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from explore.arrays import NumpyArray, to_numpy
from explore.bonus import Bonus
from explore.bonuses.normalized import ReturnScale
from explore.errors import InputError, flag, integer, number, unknown
from explore.logger import Curves, log_bonus
from explore.registry import bonus_class, make_bonus, option_defaults
from explore.state import Stateful
from explore.transitions import Transitions

BonusChoice: TypeAlias = str | type[Bonus] | Bonus


class Payer(Stateful):
    """Holds what a bonus does not: its coefficient, its normaliser, when it is updated and its curves.

    Args:
        beta: the coefficient. By default the bonus's own.
        normalize: whether to divide by the running deviation of the discounted sum. By default
            true for prediction errors and false for counts.
        update_every: transitions between calls of `bonus.update`.
    """

    stateful = ("bonus", "scale", "steps")

    def __init__(
        self, bonus: Bonus, curves: Curves, *, beta: float | None, normalize: bool | None, update_every: int
    ) -> None:
        self.bonus, self.curves = bonus, curves
        self.beta = bonus.default_beta if beta is None else number("beta", beta)
        self.normalize = bonus.normalize_by_default if normalize is None else flag("normalize", normalize)
        self.update_every = integer("update_every", update_every)
        self.scale = ReturnScale()
        self.steps = 0
        """Valid transitions paid for so far."""

    def pay(self, steps: Transitions) -> NumpyArray:
        """Observe `steps`, and return the scaled bonus as float32 [T, N]."""
        raw, valid = to_numpy(self.bonus.observe(steps)), to_numpy(steps.valid)
        scaled = (self.beta * (self.scale.advance(raw, valid) if self.normalize else raw)).astype(np.float32)
        log_bonus(self.curves, self.bonus, raw[valid], scaled[valid])
        before, self.steps = self.steps, self.steps + int(valid.sum())
        if self.steps // self.update_every > before // self.update_every:
            self.curves.add_losses(self.bonus.update())
        return scaled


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
        known = option_defaults(bonus_class(bonus))
        for option in options.keys() - known:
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
