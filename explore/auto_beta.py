"""beta="auto": a coefficient from the spread of the task's rewards."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.networks.statistics import moving_mean, pooled

_WINDOW = 4096  # transitions in a recent mean
_OF_THE_SPREAD = 0.3
_UNKNOWN_SPREAD = 0.01  # that of a goal worth 1, found once in 10,000 steps
_HALVED_AFTER, _IDLE_EVIDENCE = 500, 1 / 256
_MOST_RAISED = 100
_ALONE = 0.01  # which makes a discounted return of about 1


class AutoBeta(Stateful):
    """β = ρ/mean|b|, so that a step's intrinsic reward averages ρ = 0.3·σ/(1 + n/500), whatever the bonus's scale.

    σ is the deviation of the task's rewards. n = Σ|r − mean r|/σ + t/256 is how much they have told the learner: it
    grows by about 1 a step where they are dense, and slowly where they are sparse. Their sign and offset play no part.
    """

    stateful = ("steps", "bonus_size", "highest_size", "mean", "variance", "deviations")

    def __init__(self) -> None:
        self.steps = 0
        self.bonus_size = self.highest_size = self.mean = self.variance = self.deviations = 0.0
        self.is_only_reward = False
        """Whether the bonus goes to a policy of its own, so that the task's rewards do not size it."""
        self.limit: float | None = None
        self.remaining: Callable[[], float] | None = None
        """The share of the training that is still to come, where that is known."""

    @property
    def beta(self) -> float:
        if self.is_only_reward:
            return _ALONE / (max(self.bonus_size, 1e-9 * self.highest_size) or 1.0)
        spread = math.sqrt(self.variance)
        evidence = self.steps * _IDLE_EVIDENCE + (self.deviations / spread if spread else 0)
        target = _OF_THE_SPREAD * (spread or _UNKNOWN_SPREAD) / (1 + evidence / _HALVED_AFTER)
        if self.remaining is not None:  # full for the first quarter, and nothing in the last
            target *= min(max(2 * self.remaining() - 0.5, 0), 1)
        return target / (max(self.bonus_size, self.highest_size / _MOST_RAISED) or 1.0)

    def add(self, bonuses: NumpyArray, rewards: NumpyArray) -> None:
        """The bonuses and extrinsic rewards of new steps, [B]."""
        if not len(bonuses):
            return
        rewards = rewards if self.limit is None else rewards.clip(-self.limit, self.limit)
        if not self.steps:
            self.mean = float(rewards[0])
        self.steps += len(bonuses)
        self.bonus_size = moving_mean(self.bonus_size, np.abs(bonuses), self.steps, _WINDOW)
        # The mean of the first few steps says little, so the highest is kept only after a window of them.
        self.highest_size = max(self.highest_size * (self.steps > _WINDOW), self.bonus_size)
        moves = rewards - self.mean  # which are exactly 0 while every reward has been the same
        shift, self.variance = pooled(
            0, self.variance, float(moves.mean()), float(moves.var()), len(moves) / self.steps
        )
        self.mean += shift
        self.deviations += float(np.abs(moves - shift).sum())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Formats 2 and 3 have no spread, but their largest reward and its frequency give one."""
        if "successes" in state:
            share, size = state["successes"] / max(state["steps"], 1), state["largest"]
            variance = size**2 * share * (1 - share)
            deviations = 2 * size * state["successes"] * (1 - share)
            known = {"highest_size": state["bonus_size"], "mean": state["mean_reward"]}
            state = {**state, **known, "variance": variance, "deviations": deviations}
        super().load_state_dict(state)
