"""A bonus and its settings as a user gave them. Wrappers, agents and commands all build from one of these."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from gymnasium import Space, spaces

from explore.bonuses.registry import BonusChoice, applicable, is_formula, known_options, make_bonus
from explore.core.bonus import Bonus
from explore.core.errors import InputError, unknown
from explore.core.seeding import seeded_globals
from explore.core.state import State, is_plain
from explore.logs.logger import Logger
from explore.reward import IntrinsicReward


class BonusRecipe:
    """What builds an `IntrinsicReward`.

    Args:
        options: the keywords of a bonus that is given by name.
        settings: the keywords of `IntrinsicReward`. None leaves one to its default.
    """

    def __init__(self, bonus: BonusChoice, options: Mapping[str, Any], **settings: Any) -> None:
        self.bonus = bonus
        self.options = dict(options)
        self.settings = {name: value for name, value in settings.items() if value is not None}

    def build(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        defaults: Mapping[str, Any],
        logger: Logger | None = None,
        other_keywords: Sequence[str] = (),
    ) -> IntrinsicReward:
        """For the spaces of one env.

        Args:
            defaults: options to use where none are given. Those that the bonus lacks are left out.
            other_keywords: what else the caller takes, which a misspelt option may have meant.
        """
        if isinstance(self.bonus, Bonus):
            bonus = self._fitting(self.bonus, observation_space, action_space)
        else:
            known = known_options(self.bonus)
            if (misspelt := self.options.keys() - known) and not is_formula(self.bonus):
                raise unknown("option", min(misspelt), [*known, *other_keywords])
            options = applicable(self.bonus, defaults) | self.options
            # A constructor without `**common` takes no seed, and is seeded from outside.
            with nullcontext() if "seed" in known else seeded_globals(defaults.get("seed", 0), "bonus"):
                bonus = make_bonus(self.bonus, observation_space, action_space, **options)
        return IntrinsicReward(bonus, logger=logger, **self.settings)

    def record(self) -> State:
        """What a file keeps to build the bonus again. "unsaved" names the options that hold code."""
        plain = {name: value for name, value in self.options.items() if is_plain(value)}
        return {
            "bonus": self.bonus if isinstance(self.bonus, str) else None,
            "options": plain,
            "unsaved": [name for name in self.options if name not in plain],
        }

    def _fitting(self, bonus: Bonus, observation_space: Space[Any], action_space: Space[Any]) -> Bonus:
        if self.options:
            names = ", ".join(self.options)
            raise InputError(f"{names} cannot be set on a bonus that is already built. Give its name.")
        for role, own, given in (
            ("observations", bonus.observation_space, observation_space),
            ("actions", bonus.action_space, action_space),
        ):
            if own != given and not _holds(own, given):
                raise InputError(f"The bonus was built for {role} in {own}, but one env's are in {given}.")
        return bonus


def _holds(own: Space[Any], given: Space[Any]) -> bool:
    """Whether a bonus for one space can read the other. A Box's bounds may differ, as they are often untrue."""
    if isinstance(own, spaces.Discrete) and isinstance(given, spaces.Discrete):
        return own.contains(given.start) and own.contains(given.start + given.n - 1)
    return own.shape == given.shape and type(own) is type(given)
