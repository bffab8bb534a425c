"""What the tabular agents share: a table over numbered cells, and the policy that reads it."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from explore.core.arrays import NumpyArray, Tree
from explore.core.errors import InputError
from explore.core.imports import import_object
from explore.core.options import Count, Real, Share, Weight
from explore.core.state import Saved
from explore.spaces import Codec
from explore_agents.choice import boltzmann, greedy
from explore_agents.compat.checkpoints import migrated
from explore_agents.core.agent import ROUND, Agent
from explore_agents.core.policy import BuiltInPolicy, Policy, Situation, repeated
from explore_agents.core.settings import AgentSettings, Lowercase, Options
from explore_agents.tabular.abstraction.cells import NO_CHOICE, Cells
from explore_agents.tabular.action_repeat import Moves
from explore_envs import montezuma

_SHAPE_THE_TABLES = ("cells", "cell_options", "bins", "by_score", "prior_count")
_DOUBTFUL_WAIT = 100


class TabularSettings(AgentSettings):
    """docs/tabular.md describes them."""

    gamma: Annotated[Real, Field(ge=0, lt=1)] = 0.99
    cells: Annotated[str, Lowercase] = "count"
    cell_options: Options = Field(default_factory=dict)
    key: str | Callable[[Any], Any] | None = None
    bins: Count | None = None
    action_repeat: Annotated[Count, Field(le=100_000)] = 1
    planning_ends: Annotated[Literal["episode", "life", "never"], Lowercase] = "episode"
    life_loss_discount: Annotated[Share, Field(lt=1)] = 0.0
    by_score: bool = False
    eval_temperature: Weight = 0.0
    untried_value: Real | None = None


class TabularAgent(Agent):
    """Subclasses see only numbered cells, through `decide` and `record`. Those two also work without an env."""

    stateful: ClassVar[Saved] = ("cells",)
    settings: TabularSettings
    default_envs = 1  # more would all make the same greedy move
    bonus_update_every = 512

    @classmethod
    def suits_a_gpu(cls, observations: Codec, options: Mapping[str, Any]) -> bool:
        return False

    def build(self) -> None:
        settings = self.settings
        self.actions, self.first_action = self.discrete_actions()
        self.action_repeat = settings.action_repeat
        short_cuts = {
            name: getattr(settings, name) for name in ("key", "bins") if getattr(settings, name) is not None
        }
        self._check_game((settings.cell_options | short_cuts).get("key"))
        common: dict[str, Any] = {
            "seed": self.seed,
            "device": self.device,
            "keys": settings.keys,
            "layout": settings.layout,
            "reading": settings.reading,
        }
        self.cells = Cells(
            self.env.single_observation_space,
            settings.cells,
            settings.cell_options | short_cuts,
            settings.by_score,
            **common,
        )
        if settings.life_loss_discount and settings.planning_ends != "life":
            raise InputError("life_loss_discount applies only with planning_ends='life'.")
        self.build_tables()
        self._start_afresh()

    def _check_game(self, key: object) -> None:
        try:
            montezuma.check_game(
                import_object(key) if isinstance(key, str) and ":" in key else key, self.base_env
            )
        except ValueError as error:
            raise InputError(str(error)) from None

    @abstractmethod
    def build_tables(self) -> None: ...

    @abstractmethod
    def grow(self, cells: int) -> None:
        """Make room for this many cells."""

    @abstractmethod
    def decide(self, cell: int) -> int:
        """The action to take while training, from 0."""

    @abstractmethod
    def record(
        self, cell: int, action: int, reward: float, successor: int, bonus: float = 0.0, onward: float = 1.0
    ) -> None:
        """Learn from a move. `successor` is −1 where the planning episode ends; its value counts `onward` times."""

    @abstractmethod
    def task_values(self) -> NumpyArray:
        """[cells, actions]: what each action is worth to the task, with no bonus and no optimism."""

    def restore(self, saved: Any) -> None:
        saved = migrated(saved)
        for name in _SHAPE_THE_TABLES:
            was, now = saved["recipe"].get(name), getattr(self.settings, name, None)
            if name in saved["recipe"] and was != now:
                raise InputError(f"The saved tables were made with {name}={was!r}, and do not fit {now!r}.")
        super().restore(saved)
        self._start_afresh()

    def advance(self, until: int) -> None:
        until = min(until, (self.steps // ROUND + 1) * ROUND)
        while self.steps < until:
            if self.cells.measure(self.collector.obs):
                self.build_tables()
                self._start_afresh()
            self._moves.step()
        self.logger.set("coverage/states", len(self.cells))
        if self._moves.waits >= _DOUBTFUL_WAIT and not len(self.cells):
            warnings.warn(
                "The key function has only returned None, so there is no cell and no action has been chosen. "
                "Was it written for this env?",
                stacklevel=1,
            )

    def get_policy(self) -> Policy:
        policy = TablePolicy(
            self.observations,
            self.cells,
            self.task_values(),
            self.settings.eval_temperature,
            self.first_action,
        )
        return repeated(policy, self.action_repeat)

    def _start_afresh(self) -> None:
        self._moves = Moves(self)
        self.grow(len(self.cells))


class TablePolicy(BuiltInPolicy):
    """Greedy on `values`, [cells, actions]. In a cell that they do not cover, all actions are worth 0."""

    def __init__(
        self, observations: Codec, cells: Cells, values: NumpyArray, temperature: float, first_action: int
    ) -> None:
        super().__init__(observations)
        self.cells, self.values, self.temperature, self._first_action = (
            cells,
            values,
            temperature,
            first_action,
        )

    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        cells = np.array(self.cells.numbers(obs, situation.score, add=False))
        values, known = (
            np.zeros((len(cells), self.values.shape[1])),
            (cells >= 0) & (cells < len(self.values)),
        )
        values[known] = self.values[cells[known]]
        if rng is None:
            actions = values.argmax(axis=1)
        elif self.temperature:
            best = np.abs(values.max(axis=1, keepdims=True))
            actions = boltzmann(values / np.maximum(best, 1e-100), self.temperature, rng)
        else:
            actions = greedy(values, rng)
        return np.where(cells == NO_CHOICE, 0, actions) + self._first_action, None
