"""How DQN and tabular Q-learning turn values into exploring actions."""

from typing import Annotated, Literal

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.options import Count, Positive, Share
from explore.core.schedule import LinearSchedule
from explore_agents import choice
from explore_agents.core.settings import Lowercase, Settings


class ExplorationSettings(Settings):
    exploration: Annotated[Literal["epsilon-greedy", "boltzmann", "vdbe", "vdbe-softmax"], Lowercase] = (
        "epsilon-greedy"
    )
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.01
    epsilon_steps: Count
    temperature: Positive = 0.1
    vdbe_sigma: Positive = 1.0


class Exploration:
    """VDBE's ε belongs to the caller, who may keep one for each state. It starts at 1."""

    def __init__(self, settings: ExplorationSettings, actions: int) -> None:
        self._settings, self._actions = settings, actions
        self._schedule = LinearSchedule(settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps)

    def epsilon(self, steps: int, adaptive: float) -> float:
        """The chance of an exploring move."""
        kind = self._settings.exploration
        return 1.0 if kind == "boltzmann" else self._schedule(steps) if kind == "epsilon-greedy" else adaptive

    def choose(
        self,
        values: NumpyArray,
        steps: int,
        adaptive: float,
        random: np.random.Generator,
        mask: NumpyArray | None = None,
    ) -> NumpyArray:
        soft = self._settings.exploration in ("boltzmann", "vdbe-softmax")
        return choice.epsilon_greedy(
            values, self.epsilon(steps, adaptive), random, self._settings.temperature if soft else None, mask
        )

    def adapted(self, adaptive: float, change: float) -> float:
        """VDBE's ε after a value has moved by `change`."""
        return float(choice.vdbe(adaptive, change, self._settings.vdbe_sigma, self._actions))
