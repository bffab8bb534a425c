"""What the model-based agents share: they act greedily on a plan in the model seen so far."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.options import Count, Positive, Share
from explore.core.state import Saved
from explore.wrappers.base import find_wrapper
from explore_agents.choice import greedy
from explore_agents.tabular.agent import TabularAgent, TabularSettings
from explore_agents.tabular.model import Model
from explore_agents.tabular.sweeping import Planner, Rule

_UNTIL_DONE = 2**62


LargeCount = Annotated[Count, Field(le=10**18)]  # the compiled planner counts in 64 bits


class PlannerSettings(TabularSettings):
    max_reward: Positive
    planning_work: LargeCount = 5000
    tolerance: Positive = 1e-4
    eval_pessimism: Share = 0.0


class PlanningAgent(TabularAgent):
    stateful: ClassVar[Saved] = ("model", "planners")
    settings: PlannerSettings
    needs_max_reward = False
    """Whether a reward above `max_reward` would undo the optimism that the method depends on."""

    def defaults(self, options: Any) -> dict[str, Any]:
        return {"max_reward": getattr(self.base_env, "max_reward", 1.0)}

    @abstractmethod
    def rules(self, plain: Rule) -> list[Rule]:
        """What to plan by. `plain` is the task's own rule, in which untried pairs are worth 0."""

    def build_tables(self) -> None:
        if self.intrinsic is not None or find_wrapper(self.env) is not None:
            raise InputError(
                f"{type(self).__name__} has a bonus of its own, and takes no other. q-learning takes any."
            )
        settings = self.settings
        self._plain = self.plain_rule()
        self._largest_reward = settings.max_reward * settings.action_repeat
        self.model = Model(self.actions, getattr(settings, "known_after", None))
        self.planners = [Planner(self.model, rule, self.prior_rewards()) for rule in self.planning_rules()]
        self._task_values: tuple[tuple[int, ...], NumpyArray] | None = None

    def plain_rule(self) -> Rule:
        return Rule(self.settings.gamma, self.settings.tolerance * self.settings.max_reward)

    def planning_rules(self) -> list[Rule]:
        return self.rules(self._plain)

    def prior_rewards(self) -> NumpyArray | None:
        return None

    def untried(self, default: float) -> float:
        return default if self.settings.untried_value is None else self.settings.untried_value

    @property
    def best_value(self) -> float:
        """V_max, unless `untried_value` replaces it."""
        return self.untried(self._largest_reward / (1 - self.settings.gamma))

    def grow(self, cells: int) -> None:
        if cells > self.model.states:
            self.model.grow(cells)
            for planner in self.planners:
                planner.plan(self.settings.planning_work)

    def decide(self, cell: int) -> int:
        return int(greedy(self.planners[0].q[cell : cell + 1], self.random)[0])

    def record(
        self, cell: int, action: int, reward: float, successor: int, bonus: float = 0.0, onward: float = 1.0
    ) -> None:
        if self.needs_max_reward and self.settings.untried_value is None and reward > self._largest_reward:
            raise InputError(
                f"A reward of {reward:g} is above max_reward, {self.settings.max_reward:g}, so untried actions "
                "are not optimistic. A move's steps add up. Raise max_reward, or set clip_reward or untried_value."
            )
        self.model.record(cell, action, reward, successor, onward)
        for planner in self.planners:
            planner.plan(self.settings.planning_work, cell, action)

    def task_values(self) -> NumpyArray:
        version = self.model.steps, self.model.states, self.model.edge_count
        if self._task_values is None or self._task_values[0] != version:
            planner, states = (
                Planner(self.model, self._plain._replace(tolerance=self._plain.tolerance / 1e4)),
                self.model.states,
            )
            planner.plan(_UNTIL_DONE)
            q, visits = planner.q[:states], np.maximum(self.model.pairs["visits"][:states], 1)
            self._task_values = version, q - self.settings.eval_pessimism * np.abs(q) / visits
        return self._task_values[1]

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self._task_values = None
