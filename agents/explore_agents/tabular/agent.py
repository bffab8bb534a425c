"""What the tabular agents share: cells, held actions, and where a planning episode ends."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from explore.arrays import NumpyArray, Tree, map_tree
from explore.errors import InputError
from explore_agents.agent import ROUND, Agent
from explore_agents.choice import greedy
from explore_agents.collector import Step
from explore_agents.settings import AgentSettings, Count, Lowercase, Options, Real
from explore_agents.tabular.cells import UNKNOWN, Cells
from explore_agents.tabular.model import END


class TabularSettings(AgentSettings):
    """docs/tabular.md describes them."""

    gamma: Annotated[Real, Field(ge=0, lt=1)] = 0.99
    cells: Annotated[str, Lowercase] = "count"
    cell_options: Options = Field(default_factory=dict)
    key: str | Callable[[Any], Any] | None = None
    bins: Count | None = None
    action_repeat: Count = 1
    planning_ends: Annotated[Literal["episode", "life", "never"], Lowercase] = "episode"
    untried_value: Real | None = None


@dataclass
class _Move:
    """One env's decision, and what it has been paid so far."""

    cell: int
    action: int
    steps: int = 0
    task_reward: float = 0.0
    bonus: float = 0.0


class TabularAgent(Agent):
    """Subclasses see only numbered cells, through `decide` and `record`. Those two also work without an env."""

    stateful: ClassVar[tuple[str, ...]] = ("cells",)
    settings: TabularSettings
    default_envs = 1  # more would all make the same greedy move
    bonus_update_every = 512

    def build(self) -> None:
        settings = self.settings
        self.actions, self._first_action = self.discrete_actions()
        self.action_repeat = settings.action_repeat
        short_cuts = {
            name: getattr(settings, name) for name in ("key", "bins") if getattr(settings, name) is not None
        }
        common: dict[str, Any] = {
            "seed": self.seed,
            "device": self.device,
            "keys": settings.keys,
            "layout": settings.layout,
        }
        self.cells = Cells(
            self.env.single_observation_space, settings.cells, settings.cell_options | short_cuts, **common
        )
        self.build_tables()
        self._start_afresh()

    @abstractmethod
    def build_tables(self) -> None: ...

    @abstractmethod
    def grow(self, cells: int) -> None:
        """Make room for this many cells."""

    @abstractmethod
    def decide(self, cell: int) -> int:
        """The action to take while training, from 0."""

    @abstractmethod
    def record(self, cell: int, action: int, reward: float, successor: int, bonus: float = 0.0) -> None:
        """Learn from a move. `successor` is −1 where the planning episode ends."""

    @abstractmethod
    def task_values(self) -> NumpyArray:
        """[cells, actions]: what each action is worth to the task, with no bonus and no optimism."""

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self._start_afresh()

    def advance(self, until: int) -> None:
        until = min(until, (self.steps // ROUND + 1) * ROUND)
        while self.steps < until:
            self._act()
        self.curves.set("coverage/states", len(self.cells))

    def choose(self, obs: Tree, random: np.random.Generator | None) -> NumpyArray:
        cells = np.array(self.cells.numbers(obs, add=False))
        values = np.zeros((len(cells), self.actions))
        values[cells != UNKNOWN] = self.task_values()[cells[cells != UNKNOWN]]
        return np.asarray(
            (values.argmax(axis=1) if random is None else greedy(values, random)) + self._first_action
        )

    def _start_afresh(self) -> None:
        envs = self.env.num_envs
        self._moves: list[_Move | None] = [None] * envs
        self._awaiting_start: list[_Move | None] = [None] * envs
        self._lives = np.zeros(envs)
        self.grow(len(self.cells))

    def _cells_of(self, obs: Tree, envs: list[int]) -> list[int]:
        cells = self.cells.numbers(
            obs if len(envs) == self.env.num_envs else map_tree(lambda rows: rows[envs], obs), add=True
        )
        self.grow(len(self.cells))
        return cells

    def _act(self) -> None:
        moves = self._moves
        idle = [
            env
            for env, move in enumerate(moves)
            if move is None and not self.collector.decoder.resetting[env]
        ]
        for env, cell in zip(idle, self._cells_of(self.collector.obs, idle) if idle else [], strict=True):
            if (last := self._awaiting_start[env]) is not None:
                self.record(last.cell, last.action, last.task_reward, cell, last.bonus)
            moves[env], self._awaiting_start[env] = _Move(cell, self.decide(cell)), None
        step = self.step_envs(np.array([move.action if move else 0 for move in moves]) + self._first_action)
        paid = step.wrapped_bonus if self.payer is None else self.pay(step.transitions)[0]
        stops, done = self._stops(step), []
        for env, move in enumerate(moves):
            if move is not None:
                move.steps += 1
                move.task_reward += float(step.task_reward[env])
                move.bonus += 0.0 if paid is None else float(paid[env])
                done += (
                    [(env, move)] if move.steps == self.action_repeat or step.ended[env] or stops[env] else []
                )
        if done:
            self._finish(done, step, stops)

    def _finish(self, done: list[tuple[int, _Move]], step: Step, stops: NumpyArray) -> None:
        going_on = [env for env, _ in done if not stops[env]]
        reached = (
            self._cells_of(map_tree(lambda rows: rows[0], step.transitions.next_obs), going_on)
            if going_on
            else []
        )
        successors = dict(zip(going_on, reached, strict=True))
        for env, move in done:
            self._moves[env] = None
            if stops[env] and self.settings.planning_ends == "never":
                self._awaiting_start[env] = move  # its successor is wherever the next episode opens
                continue
            self.record(move.cell, move.action, move.task_reward, successors.get(env, END), move.bonus)
            if not (stops[env] or step.ended[env]):
                self._moves[env] = _Move(successors[env], self.decide(successors[env]))

    def _stops(self, step: Step) -> NumpyArray:
        """Where a step has no successor of its own. A time limit is no such place."""
        if self.settings.planning_ends != "life":
            return step.terminated
        if "lives" not in step.info and not step.ended.any() and step.transitions.valid.all():
            raise InputError("planning_ends='life' needs an env that reports info['lives'], as Atari's do.")
        before, self._lives = self._lives, np.where(step.ended, 0, step.info.get("lives", 0))
        return np.asarray(step.terminated | (~step.ended & (self._lives < before)))
