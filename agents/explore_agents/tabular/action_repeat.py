"""Between envs and a tabular learner: actions are held, and their steps become one move between two cells."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.errors import InputError
from explore_agents.core.collector import Step
from explore_agents.tabular.abstraction.cells import NO_CHOICE
from explore_agents.tabular.model import END

if TYPE_CHECKING:
    from explore_agents.tabular.agent import TabularAgent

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

    def __init__(self, agent: "TabularAgent") -> None:
        self._agent, envs = agent, agent.env.num_envs
        self._moves: list[_Move | None] = [None] * envs
        self._awaiting_start: list[_Move | None] = [None] * envs
        self._lives = np.zeros(envs)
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
        bonuses = (
            step.wrapped_bonus
            if self._agent.intrinsic is None
            else self._agent.intrinsic_reward(step.transitions)[0]
        )
        lost_life, due = self._lost_life(step), []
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
        next_obs, avatar = map_tree(lambda rows: rows[0], step.transitions.next_obs), self._agent.cells.avatar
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
        before, self._lives = self._lives, np.where(step.done, 0, step.info.get("lives", 0))
        return np.asarray(~step.done & (self._lives < before))
