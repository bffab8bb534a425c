"""The model-based agents. Each is its paper's `Rule` for the one planner."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.options import Positive, Share, Weight
from explore_agents.choice import greedy
from explore_agents.core.settings import Lowercase
from explore_agents.tabular.heuristics import HeuristicSettings, WithHeuristics
from explore_agents.tabular.planning import LargeCount, PlannerSettings, PlanningAgent
from explore_agents.tabular.sweeping import Rule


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
        return [
            plain._replace(untried=self.best_value, optimism=optimism, width=self.settings.transition_width)
        ]


class MBIEEBSettings(HeuristicSettings):
    optimism: Weight = 0.02


class MBIEEB(WithHeuristics):
    """Plans on R̂ + C·R_max/√n (Strehl and Littman 2008)."""

    settings_class = MBIEEBSettings
    settings: MBIEEBSettings
    needs_max_reward = True

    def rules(self, plain: Rule) -> list[Rule]:
        return [
            plain._replace(
                untried=self.best_value, optimism=self.settings.optimism * self.settings.max_reward
            )
        ]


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
        return [
            exploit,
            exploit._replace(untried=1.0, reward_weight=0.0, tolerance=self.settings.tolerance / 100),
        ]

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
        return [
            plain._replace(
                prior=self.settings.prior, curiosity=self.settings.optimism * self.settings.max_reward
            )
        ]

    def prior_rewards(self) -> NumpyArray | None:
        rewards, states = self.settings.rewards, len(self.cells)
        if rewards is None:
            return None
        if np.array(rewards, object).shape != (states, self.actions, states):
            raise InputError(
                f"rewards must be [state, action, successor], here {(states, self.actions, states)}."
            )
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
        scale, tolerance = self.settings.scale, self.settings.tolerance
        return [
            plain._replace(
                untried=self.untried(0.0), reward_weight=0.0, recency=1 / scale, tolerance=tolerance
            )
        ]


class Frequency(Recency):
    """Seeks the pairs tried least: each has the reward −n/K (Wiering and Schmidhuber 1998)."""

    def rules(self, plain: Rule) -> list[Rule]:
        return [rule._replace(recency=0.0, frequency=rule.recency) for rule in super().rules(plain)]
