"""`IntrinsicReward`, as release 0.1 had it."""

from typing import Any

from explore.bonuses.registry import BonusChoice, resolve_bonus
from explore.core.arrays import NumpyArray, to_numpy
from explore.core.bonus import Bonus
from explore.core.transitions import Transitions
from explore.logs.bonus_log import log_extrinsic_reward
from explore.logs.logger import Logger
from explore.reward import IntrinsicReward

__all__ = ["BonusChoice", "Payer", "log_task_reward", "resolve_bonus"]


class Payer(IntrinsicReward):
    def __init__(self, bonus: Bonus, curves: Logger, **settings: Any) -> None:
        super().__init__(bonus, logger=curves, **settings)

    def score(self, steps: Transitions) -> NumpyArray:
        return to_numpy(super().score(steps))


def log_task_reward(curves: Logger, reward: NumpyArray) -> None:
    log_extrinsic_reward(curves, reward)
