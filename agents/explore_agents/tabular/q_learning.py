"""Q-learning (Watkins 1989)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from explore.core.arrays import NumpyArray
from explore.core.options import Count, Positive
from explore_agents.choice import Exploration, ExplorationSettings
from explore_agents.tabular.agent import TabularAgent, TabularSettings
from explore_agents.tabular.model import END, with_room


class QLearningSettings(TabularSettings, ExplorationSettings):
    learning_rate: Annotated[Positive, Field(le=1)] = 0.5
    epsilon_steps: Count = 10_000


class QLearning(TabularAgent):
    """Q ← Q + α(r + b + γ·max Q′ − Q), with any bonus b. A second table learns the task alone, for `predict`."""

    stateful = ("q", "task_q", "epsilons")
    settings_class = QLearningSettings
    settings: QLearningSettings

    def build_tables(self) -> None:
        self.exploration = Exploration(self.settings, self.actions)
        self.q = np.zeros((0, self.actions))
        self.task_q = np.zeros((0, self.actions))
        self.epsilons = np.zeros(0)

    def grow(self, cells: int) -> None:
        self.q = with_room(self.q, cells, self.settings.untried_value or 0.0)
        self.task_q = with_room(self.task_q, cells)
        self.epsilons = with_room(self.epsilons, cells, 1.0)

    def decide(self, cell: int) -> int:
        values = self.q[cell : cell + 1]
        return int(self.exploration.choose(values, self.steps, self.epsilons[cell], self.random)[0])

    def record(
        self, cell: int, action: int, reward: float, successor: int, bonus: float = 0.0, onward: float = 1.0
    ) -> None:
        self._learn(self.task_q, cell, action, reward, successor, onward)
        change = self._learn(self.q, cell, action, reward + bonus, successor, onward)
        self.epsilons[cell] = self.exploration.adapted(self.epsilons[cell], change)

    def task_values(self) -> NumpyArray:
        return self.task_q[: len(self.cells)]

    def _learn(
        self, q: NumpyArray, cell: int, action: int, reward: float, successor: int, onward: float
    ) -> float:
        target = reward + (0.0 if successor == END else onward * self.settings.gamma * q[successor].max())
        change: float = self.settings.learning_rate * (target - q[cell, action])
        q[cell, action] += change
        return change
