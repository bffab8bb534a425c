"""What the tabular agents share: a table over numbered cells, and the policy that reads it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.errors import InputError
from explore.core.options import Count, Real, Share, Weight
from explore.core.state import Saved
from explore.spaces import Codec
from explore_agents.choice import boltzmann, greedy
from explore_agents.core.agent import ROUND, SEEN_AS, Agent
from explore_agents.core.collector import Step
from explore_agents.core.policy import BuiltInPolicy, Policy, Situation, repeated
from explore_agents.core.settings import AgentSettings, Lowercase, Options
from explore_agents.tabular.cells import NO_CHOICE, Cells, key_function
from explore_agents.tabular.model import END
from explore_envs import montezuma

_SHAPE_THE_TABLES = ("cells", "cell_options", "bins", "by_score", "prior_count")
_LONGEST_FIRST_WAIT = 100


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

    @classmethod
    def suits_a_gpu(cls, observations: Codec, options: Mapping[str, Any]) -> bool:
        return False

    def build(self) -> None:
        settings = self.settings
        self.actions, self.first_action = self.discrete_actions()
        self.action_repeat = settings.action_repeat
        given = {"key": settings.key, "bins": settings.bins}
        options = settings.cell_options | {key: value for key, value in given.items() if value is not None}
        self._check_game(options.get("key"))
        common: dict[str, Any] = {name: getattr(settings, name) for name in SEEN_AS}
        common |= {"seed": self.seed, "device": self.device}
        space = self.env.single_observation_space
        self.cells = Cells(space, settings.cells, options, settings.by_score, **common)
        if settings.life_loss_discount and settings.planning_ends != "life":
            raise InputError("life_loss_discount applies only with planning_ends='life'.")
        self.build_tables()
        self._start_afresh()

    def _check_game(self, key: object) -> None:
        try:
            montezuma.check_game(key_function(key), self.base_env)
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
        if self._moves.waits >= _LONGEST_FIRST_WAIT and not len(self.cells):
            raise InputError(
                "The key function has only returned None, so there is no cell and no action has been chosen. "
                "Was it written for this env?"
            )

    def get_policy(self) -> Policy:
        values = self.task_values()
        temperature = self.settings.eval_temperature
        policy = TablePolicy(self.observations, self.cells, values, temperature, self.first_action)
        return repeated(policy, self.action_repeat)

    def take_policy(self, saved: Mapping[str, Any]) -> None:
        raise InputError("A tabular agent's policy is its model of one task, so it cannot start from init.")

    def _start_afresh(self) -> None:
        self._moves = Moves(self)
        self.grow(len(self.cells))


class TablePolicy(BuiltInPolicy):
    """Greedy on `values`, [cells, actions]. In a cell that they do not cover, all actions are worth 0."""

    def __init__(
        self, observations: Codec, cells: Cells, values: NumpyArray, temperature: float, first_action: int
    ) -> None:
        super().__init__(observations)
        self.cells = cells
        self.values = values
        self.temperature = temperature
        self._first_action = first_action

    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        cells = np.array(self.cells.numbers(obs, situation.score, add=False))
        values = np.zeros((len(cells), self.values.shape[1]))
        known = (cells >= 0) & (cells < len(self.values))
        values[known] = self.values[cells[known]]
        if rng is None:
            actions = values.argmax(axis=1)
        elif self.temperature:
            best = np.abs(values.max(axis=1, keepdims=True))
            actions = boltzmann(values / np.maximum(best, 1e-100), self.temperature, rng)
        else:
            actions = greedy(values, rng)
        return np.where(cells == NO_CHOICE, 0, actions) + self._first_action, None


_LONGEST_WAIT = 10_000  # or a key function without its `return` would train for ever


@dataclass
class _Move:
    """One env's decision, and its rewards so far."""

    cell: int
    action: int
    first_frame: NumpyArray | None = None
    """Only on the random moves by which an avatar is found."""
    steps: int = 0
    extrinsic_reward: float = 0.0
    bonus: float = 0.0
    lost_life: bool = False


class Moves:
    """Calls the agent's `decide` where a move starts, and its `record` where one ends."""

    def __init__(self, agent: TabularAgent) -> None:
        self._agent = agent
        self._moves: list[_Move | None] = [None] * agent.env.num_envs
        self._awaiting_start: list[_Move | None] = [None] * agent.env.num_envs
        self.waits = 0
        """The steps in a row on which the key function gave no cell."""

    def _cells_of(self, obs: Tree, scores: NumpyArray, envs: list[int]) -> list[int]:
        if len(envs) < self._agent.env.num_envs:
            obs, scores = map_tree(lambda rows: rows[envs], obs), scores[envs]
        cells = self._agent.cells.numbers(obs, scores, add=True)
        self._agent.grow(len(self._agent.cells))
        self.waits = self.waits + 1 if max(cells) == NO_CHOICE else 0
        if self.waits >= _LONGEST_WAIT:
            raise InputError(
                f"The key function has returned None, or nothing, {self.waits:,} times in a row."
            )
        return cells

    def step(self) -> None:
        """Step every env once, and teach the agent whichever moves that completes."""
        moves, resetting = self._moves, self._agent.collector.decoder.resetting
        if idle := [env for env, move in enumerate(moves) if move is None and not resetting[env]]:
            self._begin(idle)
        actions = [move.action if move and move.steps < self._agent.action_repeat else 0 for move in moves]
        step = self._agent.step_envs(np.array(actions) + self._agent.first_action)
        bonuses = step.wrapped_bonus
        if self._agent.intrinsic is not None:
            bonuses = self._agent.intrinsic_reward(step.transitions)[0]
        lost_life = self._lost_life(step)
        due = []
        for env, move in enumerate(moves):
            if move is not None:
                move.steps += 1
                move.extrinsic_reward += float(step.extrinsic_reward[env])
                move.bonus += 0.0 if bonuses is None else float(bonuses[env])
                move.lost_life |= bool(lost_life[env])
                if move.steps % self._agent.action_repeat == 0 or step.done[env]:
                    due.append((env, move))
        if due:
            self._finish(due, step)

    def _begin(self, envs: list[int]) -> None:
        obs, avatar = self._agent.collector.obs, self._agent.cells.avatar
        if avatar is not None and not avatar.found:
            for env in envs:
                action = int(self._agent.random.integers(self._agent.actions))
                self._moves[env] = _Move(NO_CHOICE, action, avatar.frames(obs)[env, -1].copy())
            return
        for env, cell in zip(envs, self._cells_of(obs, self._agent.collector.returns, envs), strict=True):
            self._moves[env] = _Move(NO_CHOICE, 0) if cell == NO_CHOICE else self._move_from(env, cell)

    def _move_from(self, env: int, cell: int) -> _Move:
        if (last := self._awaiting_start[env]) is not None:
            self._agent.record(last.cell, last.action, last.extrinsic_reward, cell, last.bonus)
            self._awaiting_start[env] = None
        return _Move(cell, self._agent.decide(cell))

    def _finish(self, due: list[tuple[int, _Move]], step: Step) -> None:
        next_obs = map_tree(lambda rows: rows[0], step.transitions.next_obs)
        avatar = self._agent.cells.avatar
        going_on = [env for env, move in due if not step.terminated[env] and move.first_frame is None]
        reached = self._cells_of(next_obs, step.score, going_on) if going_on else []
        successors = dict(zip(going_on, reached, strict=True))
        for env, move in due:
            successor = successors.get(env, END)
            if successor == NO_CHOICE and not step.done[env]:
                continue
            self._moves[env] = None
            if avatar is not None and not avatar.found and move.first_frame is not None:
                avatar.watch(move.first_frame, move.action, avatar.frames(next_obs)[env, -1])
            if move.cell != NO_CHOICE:  # a wait that outlasts the time limit has led nowhere
                self._learn_from(env, move, END if successor == NO_CHOICE else successor)
            if successor >= 0 and not step.done[env]:
                self._moves[env] = self._move_from(env, successor)

    def _learn_from(self, env: int, move: _Move, successor: int) -> None:
        if successor == END and self._agent.settings.planning_ends == "never":
            self._awaiting_start[env] = move  # its successor is wherever the next episode opens
        else:
            onward = self._agent.settings.life_loss_discount if move.lost_life else 1.0
            self._agent.record(move.cell, move.action, move.extrinsic_reward, successor, move.bonus, onward)

    def _lost_life(self, step: Step) -> NumpyArray:
        if self._agent.settings.planning_ends != "life":
            return np.zeros(len(step.done), bool)
        if "lives" not in step.info and not step.done.any() and step.transitions.valid.all():
            raise InputError("planning_ends='life' needs an env that reports info['lives'], as Atari's do.")
        return np.asarray(step.life_lost & ~step.done)
