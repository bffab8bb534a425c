"""The game's own score, through wrappers that change its rewards or end an episode at each lost life."""

import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from explore.core.arrays import NumpyArray
from explore.core.state import State, Stateful
from explore.logs.logger import Logger
from explore.steps.envs import sub_envs
from explore.steps.infos import numbers
from explore_agents.core.environments import AnyVectorEnv
from explore_agents.core.true_rewards import TrueRewards
from explore_envs import AtariGame

RECENT_EPISODES = 100


class Scores(Stateful):
    """The true returns of finished episodes: never clipped, and never with a bonus."""

    stateful = ("episodes", "first_reward_step")

    def __init__(self) -> None:
        self.recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.episodes = 0
        self.first_reward_step: int | None = None
        """The number of steps up to the first positive reward."""

    @property
    def mean(self) -> float | None:
        """Over the last 100 episodes; None before the first."""
        return float(np.mean(self.recent)) if self.recent else None

    def state_dict(self) -> State:
        return {**super().state_dict(), "recent": list(self.recent)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.recent = deque(state["recent"], maxlen=RECENT_EPISODES)


class Games:
    """Follows the game in each of N envs. A game is one episode, or one for each life.

    Its score is the sum of its rewards, or of what `RecordEpisodeStatistics` reports of it.
    """

    def __init__(self, env: AnyVectorEnv, scores: Scores, logger: Logger) -> None:
        self._env, self._scores, self._logger, self._num_envs = env, scores, logger, env.num_envs
        self.unscored = np.zeros(env.num_envs, bool)
        """The games that an exploring policy plays, whose scores have a curve of their own."""
        self.rewards = TrueRewards(env)
        self._warned = False
        game = next((first.unwrapped for first in sub_envs(env)), env.unwrapped)
        # These start a new game whenever they end, even where that leaves as many lives as before.
        self._always_restarts = isinstance(game, AtariVectorEnv) or (
            isinstance(game, AtariGame) and game.rules.life_loss_ends_game
        )
        self._lives: NumpyArray | None = None
        self.start({})

    def start(self, info: Any) -> None:
        """Note that every env was reset."""
        self._recorded, self._unrecorded, self._changed = np.zeros((3, self._num_envs))
        self.rewards.take(self._changed)
        self._lengths, self._unrecorded_steps = np.zeros((2, self._num_envs), int)
        self._done = np.zeros(self._num_envs, bool)
        self._lives_left = np.full(self._num_envs, np.nan)
        self._lives = numbers(info, "lives", num_envs=self._num_envs)

    @property
    def so_far(self) -> NumpyArray:
        """[N]: the score of each game."""
        return np.asarray(self._recorded + self._unrecorded)

    def add(
        self,
        reward: NumpyArray,
        valid: NumpyArray,
        terminated: NumpyArray,
        done: NumpyArray,
        info: Any,
        *,
        same_step: bool,
        steps: int,
    ) -> NumpyArray:
        """Note a step, which brings the total to `steps`. Returns which envs lost a life."""
        self._changed += reward
        reward = self.rewards.take(reward) * valid
        if self._scores.first_reward_step is None and (reward > 0).any():
            self._scores.first_reward_step = steps
        self._unrecorded += reward
        self._unrecorded_steps += valid
        self._lengths += valid
        before = self._lives
        reached = self._lives = numbers(info, "lives", num_envs=self._num_envs)
        if np.count_nonzero(done):
            self._done |= done
            self._read_records(done, info)
            if before is not None and reached is not None:
                if same_step:  # the info's top level is already the next episode's
                    last = numbers(info, "final_info", "lives", num_envs=self._num_envs)
                    reached = np.where(done, np.nan if last is None else last, reached)
                left = np.where(np.isnan(reached), before - 1, reached)
                mid_game = terminated & (left > 0) & (left < before) & (not self._always_restarts)
                self._lives_left[mid_game] = left[mid_game]
        if before is None or reached is None:
            return np.zeros(self._num_envs, bool)
        return np.asarray(valid & (reached < before))

    def restart(self, rows: NumpyArray, info: Any) -> None:
        """Note that these envs were reset by hand."""
        lives = numbers(info, "lives", num_envs=self._num_envs)
        if self._lives is not None:
            self._lives = np.where(rows, np.nan if lives is None else lives, self._lives)

    def finish(self, restarted: NumpyArray) -> NumpyArray:
        """Log the games that are over. Returns their scores, and NaN for the others.

        Whether a game outlives its episode may show only once the env has `restarted`.
        """
        scores = np.full(self._num_envs, np.nan)
        if not np.count_nonzero(self._done):
            return scores
        may_go_on = ~np.isnan(self._lives_left) | (self.rewards.has_recorder & (self._unrecorded_steps > 0))
        decided = self._done & (restarted | ~may_go_on)
        over = decided & ~self._goes_on() if (decided & may_go_on).any() else decided
        self._done = self._done & ~decided
        self._lives_left[decided] = np.nan
        return self._log(over) if over.any() else scores

    def abandon(self, rows: NumpyArray) -> None:
        """Log these games as they stand."""
        self._done[rows], self._lives_left[rows] = False, np.nan
        self._log(rows & (self._lengths > 0))

    def _log(self, over: NumpyArray) -> NumpyArray:
        scores = np.where(over, self.so_far, np.nan)
        scored, unknown = over & ~self.unscored, self.rewards.unknown
        if unknown or self.rewards.are_changed:
            self._logger.add("episode/changed_return", self._changed[scored])
        if not unknown:
            self._logger.add("episode/return", scores[scored])
            self._logger.add("episode/explorer_return", scores[over & self.unscored])
            self._scores.recent.extend(scores[scored].tolist())
        elif not self._warned:
            self._warned = True
            warnings.warn(f"This env has no true score to log, since {unknown}.", stacklevel=1)
        self._logger.add("episode/length", self._lengths[scored])
        self._scores.episodes += int(scored.sum())
        for sums in (self._recorded, self._unrecorded, self._changed, self._lengths, self._unrecorded_steps):
            sums[over] = 0
        return scores

    def _read_records(self, done: NumpyArray, info: Any) -> None:
        key = self.rewards.record_key
        for path in () if key is None else ([key], ["final_info", key]):
            returns, lengths = (numbers(info, *path, name, num_envs=self._num_envs) for name in "rl")
            if returns is not None:
                found = done & ~np.isnan(returns) & (self._unrecorded_steps > 0)
                # Gymnasium's vector recorder loses steps, at a partial reset for one. Such a record is no use.
                whole = found if lengths is None else found & ~(lengths < self._unrecorded_steps)
                self._recorded += np.where(whole, returns, self._unrecorded * found)
                self._unrecorded[found] = self._unrecorded_steps[found] = 0

    def _goes_on(self) -> NumpyArray:
        """For envs that have just restarted: whether their lives, or their recorder's count, carried over."""
        goes_on = np.zeros(self._num_envs, bool) if self._lives is None else self._lives == self._lives_left
        base: Any = self._env.unwrapped
        reachable = isinstance(base, SyncVectorEnv | AsyncVectorEnv) and base.num_envs == self._num_envs
        if reachable and all(base.call("has_wrapper_attr", "return_queue")):
            steps = np.array(base.get_attr("episode_lengths"))
            goes_on |= (self._unrecorded_steps > 0) & (steps >= self._unrecorded_steps)
        return goes_on
