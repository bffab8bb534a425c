"""The model-based agents. Each acts greedily on a plan in the model seen so far, by its paper's `Rule`."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.options import Count, Positive, Share, Weight
from explore.core.state import Saved
from explore.wrappers.base import find_wrapper
from explore_agents.choice import greedy
from explore_agents.core.settings import Lowercase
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
        self.planners = [Planner(self.model, rule, self.prior_rewards()) for rule in self.rules(self._plain)]
        self._task_values: tuple[tuple[int, ...], NumpyArray] | None = None

    def plain_rule(self) -> Rule:
        return Rule(self.settings.gamma, self.settings.tolerance * self.settings.max_reward)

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
            planner = Planner(self.model, self._plain._replace(tolerance=self._plain.tolerance / 1e4))
            planner.plan(_UNTIL_DONE)
            q = planner.q[: self.model.states]
            visits = np.maximum(self.model.pairs["visits"][: self.model.states], 1)
            self._task_values = version, q - self.settings.eval_pessimism * np.abs(q) / visits
        return self._task_values[1]

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self._task_values = None


class MBIESettings(PlannerSettings):
    reward_width: Weight = 0.02
    transition_width: Weight = 0.02


class MBIE(PlanningAgent):
    """Plans in the best model within A·R_max/√n of R̂ and B/√n of P̂ (Strehl and Littman 2008)."""

    settings_class = MBIESettings
    settings: MBIESettings
    needs_max_reward = True

    def rules(self, plain: Rule) -> list[Rule]:
        optimism = self.settings.reward_width * self.settings.max_reward
        width = self.settings.transition_width
        return [plain._replace(untried=self.best_value, optimism=optimism, width=width)]


class RMaxSettings(PlannerSettings):
    known_after: LargeCount = 5


class RMax(PlanningAgent):
    """A pair is worth V_max until it has m visits, and its estimates then freeze (Brafman and Tennenholtz 2002)."""

    settings_class: ClassVar[type[RMaxSettings]] = RMaxSettings
    settings: RMaxSettings
    needs_max_reward = True

    def rules(self, plain: Rule) -> list[Rule]:
        return [plain._replace(untried=self.best_value, known_after=self.settings.known_after)]


class E3Settings(RMaxSettings):
    threshold: Share = 0.05


class E3(PlanningAgent):
    """Heads for unknown pairs while the discounted chance of reaching one is above θ (Kearns and Singh 2002)."""

    settings_class = E3Settings
    settings: E3Settings

    def rules(self, plain: Rule) -> list[Rule]:
        exploit = plain._replace(untried=self.untried(0.0), known_after=self.settings.known_after)
        explore = exploit._replace(untried=1.0, reward_weight=0.0, tolerance=self.settings.tolerance / 100)
        return [exploit, explore]

    def decide(self, cell: int) -> int:
        exploit, explore = (planner.q[cell : cell + 1] for planner in self.planners)
        return int(greedy(explore if explore.max() > self.settings.threshold else exploit, self.random)[0])


class BEBSettings(PlannerSettings):
    optimism: Weight = 1.0
    prior: Positive = 0.01
    rewards: Annotated[
        list[list[list[float]]] | None,
        BeforeValidator(lambda table: table.tolist() if isinstance(table, np.ndarray) else table),
    ] = None


class BEB(PlanningAgent):
    """Plans in the mean of a Dirichlet belief, with a bonus of β/(1 + α₀) (Kolter and Ng 2009)."""

    settings_class = BEBSettings
    settings: BEBSettings

    def rules(self, plain: Rule) -> list[Rule]:
        if self.settings.untried_value is not None:
            raise InputError("BEB values untried pairs by its prior, so it takes no untried_value.")
        curiosity = self.settings.optimism * self.settings.max_reward
        return [plain._replace(prior=self.settings.prior, curiosity=curiosity)]

    def prior_rewards(self) -> NumpyArray | None:
        if (rewards := self.settings.rewards) is None:
            return None
        shape = len(self.cells), self.actions, len(self.cells)
        if np.array(rewards, object).shape != shape:
            raise InputError(f"rewards must be [state, action, successor], here {shape}.")
        return np.asarray(np.mean(rewards, axis=2))


class WanderingSettings(PlannerSettings):
    """All their rewards are negative, so an end of the planning episode would be sought as an escape."""

    planning_ends: Annotated[Literal["episode", "life", "never"], Lowercase] = "never"
    scale: Positive = 1000.0


class Recency(PlanningAgent):
    """Seeks the pairs tried longest ago: each has the reward −(its last time)/K (Wiering and Schmidhuber 1998)."""

    settings_class = WanderingSettings
    settings: WanderingSettings

    def rules(self, plain: Rule) -> list[Rule]:
        taskless = plain._replace(reward_weight=0.0, tolerance=self.settings.tolerance)
        return [taskless._replace(untried=self.untried(0.0), recency=1 / self.settings.scale)]


class Frequency(Recency):
    """Seeks the pairs tried least: each has the reward −n/K (Wiering and Schmidhuber 1998)."""

    def rules(self, plain: Rule) -> list[Rule]:
        return [rule._replace(recency=0.0, frequency=rule.recency) for rule in super().rules(plain)]
