"""MBIE-EB, with additions for long games with lives and treasure, such as Montezuma's Revenge.

It can ignore rare luck, retry moves that have only been fatal, and start new cells from a prior. These are not
in the paper. With the default settings none acts, except for the prior under `by_score`.
"""

from typing import Annotated, ClassVar

from pydantic import Field

from explore.core.options import Share, Weight, Whole
from explore.core.state import Saved, Stateful
from explore_agents.tabular.cells import Stages
from explore_agents.tabular.model import END, Model
from explore_agents.tabular.planners import LargeCount, PlannerSettings, PlanningAgent
from explore_agents.tabular.sweeping import Rule

_LEAST_SHARE = 0.1  # a rarer outcome would lure the agent towards a cell that may not exist at this score


class MBIEEBSettings(PlannerSettings):
    """docs/tabular.md describes them."""

    rare_outcome_threshold: Share = 0.0
    min_terminal_visits: LargeCount = 1
    prior_count: Annotated[Whole, Field(le=1000)] = 3
    optimism: Weight = 0.02


class MBIEEB(PlanningAgent):
    """Plans on R̂ + C·R_max/√n (Strehl and Littman 2008)."""

    settings_class = MBIEEBSettings
    settings: MBIEEBSettings
    stateful: ClassVar[Saved] = {"lender": "transition_prior"}
    needs_max_reward = True

    def plain_rule(self) -> Rule:
        return super().plain_rule()._replace(rare_outcome_threshold=self.settings.rare_outcome_threshold)

    def rules(self, plain: Rule) -> list[Rule]:
        optimism = self.settings.optimism * self.settings.max_reward
        visits = self.settings.min_terminal_visits
        return [plain._replace(untried=self.best_value, optimism=optimism, min_terminal_visits=visits)]

    def build_tables(self) -> None:
        super().build_tables()
        stages, visits = self.cells.stages, self.settings.prior_count
        self.transition_prior = None
        if stages is not None and visits:
            self.transition_prior = TransitionPrior(stages, self.actions, visits)

    def decide(self, cell: int) -> int:
        if self.transition_prior is not None and not self.model.pairs["visits"][cell].any():
            for action in self.transition_prior.initialise(cell, self.model):
                self.planners[0].plan(0, cell, action)
        return super().decide(cell)

    def record(
        self, cell: int, action: int, reward: float, successor: int, bonus: float = 0.0, onward: float = 1.0
    ) -> None:
        super().record(cell, action, reward, successor, bonus, onward)
        if self.transition_prior is not None:
            self.transition_prior.record(cell, action, reward, successor, onward)


class TransitionPrior(Stateful):
    """Pools each place's moves over all scores, so that points do not make the agent forget how to walk.

    Args:
        visits: the most that the prior counts as.
    """

    stateful = ("pooled",)

    def __init__(self, stages: Stages, actions: int, visits: int) -> None:
        self._stages, self._visits = stages, visits
        self.pooled = Model(actions)

    def record(self, cell: int, action: int, reward: float, successor: int, onward: float) -> None:
        place, score = self._stages.pairs[cell]
        next_place, next_score = (END, score) if successor == END else self._stages.pairs[successor]
        self.pooled.grow(max(self.pooled.states, place + 1, next_place + 1))
        self.pooled.record(place, action, float(reward != 0 or next_score != score), next_place, onward)

    def initialise(self, cell: int, model: Model) -> list[int]:
        """Give an unvisited cell the moves of its place, except any that scored. Returns their actions."""
        place, score = self._stages.pairs[cell]
        initialised = []
        for action, pair in enumerate(self.pooled.pairs[place] if place < self.pooled.states else ()):
            if pair["rewards"]:
                continue
            usual = {
                there: count
                for there, count in self.pooled.outcomes(place, action).items()
                if there == END or count >= _LEAST_SHARE * pair["visits"]
            }
            if sum(usual.values()) >= pair["visits"] / 2 > 0:
                usual = {END if to == END else self._stages.add(to, score): n for to, n in usual.items()}
                model.grow(len(self._stages.pairs))
                model.set_prior(cell, action, usual, min(pair["visits"], self._visits), pair["survived"])
                initialised.append(action)
        return initialised
