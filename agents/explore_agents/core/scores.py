"""The game's own score, through wrappers that change its rewards or end an episode at each lost life."""

import re
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from explore.core.arrays import NumpyArray
from explore.core.state import State, Stateful
from explore.logs.logger import Logger
from explore.steps.envs import layers, sub_envs
from explore.steps.infos import numbers
from explore_agents.core.environments import AnyVectorEnv
from explore_envs import AtariGame

RECENT_EPISODES = 100

_RECORDERS, _BONUSES = {"RecordEpisodeStatistics", "Monitor"}, {"BonusWrapperBase", "BonusWrapper"}
_NOT_THE_GAMES = "The logged episode return is not the game's own score"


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
        wrappers = _wrappers_inside_out(env)
        # The innermost recorder or bonus is where rewards are read. A recorder over a bonus counts it too.
        depth = next((i for i, each in enumerate(wrappers) if each.names & (_RECORDERS | _BONUSES)), None)
        source = None if depth is None else wrappers[depth]
        # envpool clips what it returns, and so what is recorded, but keeps the true reward in its info.
        config = getattr(env.unwrapped, "config", None)
        self._reward_in_info = isinstance(config, dict) and bool(config.get("reward_clip"))
        self._record_key: str | None = "episode" if source is None else source.key
        if self._reward_in_info or (source is not None and source.names & _BONUSES):
            self._record_key = None
        self._has_recorder = source is not None and self._record_key is not None
        game = next((first.unwrapped for first in sub_envs(env)), env.unwrapped)
        self._may_clip = _warn_of_changed_rewards(game, wrappers[:depth])
        # These start a new game whenever they end, even where that leaves as many lives as before.
        self._always_restarts = isinstance(game, AtariVectorEnv) or (
            isinstance(game, AtariGame) and game.rules.life_loss_ends_game
        )
        self._lives: NumpyArray | None = None
        self.start({})

    def start(self, info: Any) -> None:
        """Note that every env was reset."""
        self._recorded, self._unrecorded = np.zeros((2, self._num_envs))
        self._lengths, self._unrecorded_steps = np.zeros((2, self._num_envs), int)
        self._done = np.zeros(self._num_envs, bool)
        self._lives_left = np.full(self._num_envs, np.nan)
        self._lives = numbers(info, "lives", num_envs=self._num_envs)

    def true_reward(self, reward: NumpyArray, info: Any) -> NumpyArray:
        own = numbers(info, "reward", num_envs=self._num_envs) if self._reward_in_info else None
        if self._may_clip and np.abs(reward).max() > 1:
            self._may_clip = False
        return reward if own is None else own

    def add(
        self,
        reward: NumpyArray,
        valid: NumpyArray,
        terminated: NumpyArray,
        done: NumpyArray,
        info: Any,
        *,
        same_step: bool,
    ) -> NumpyArray:
        """Note a step. Returns which envs lost a life."""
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
        may_go_on = ~np.isnan(self._lives_left) | (self._has_recorder & (self._unrecorded_steps > 0))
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
        scores = np.where(over, self._recorded + self._unrecorded, np.nan)
        scored = over & ~self.unscored
        self._logger.add("episode/return", scores[scored])
        self._logger.add("episode/length", self._lengths[scored])
        self._logger.add("episode/explorer_return", scores[over & self.unscored])
        self._scores.recent.extend(scores[scored].tolist())
        self._scores.episodes += int(scored.sum())
        for sums in (self._recorded, self._unrecorded, self._lengths, self._unrecorded_steps):
            sums[over] = 0
        self._warn_of_clipping()
        return scores

    def _read_records(self, done: NumpyArray, info: Any) -> None:
        key = self._record_key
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

    def _warn_of_clipping(self) -> None:
        if self._may_clip:
            self._may_clip = False
            warnings.warn(
                f"{_NOT_THE_GAMES} unless this env was made with reward_clipping=False: ale-py clips by "
                "default, and no reward has been above 1. explore_envs.make_atari never does.",
                stacklevel=1,
            )


class _Wrapper(NamedTuple):
    name: str
    names: set[str]
    """Those of its class and of the base classes."""
    key: str = "episode"


def _wrappers_inside_out(env: AnyVectorEnv) -> list[_Wrapper]:
    """The first sub-env's wrappers, and then the vector env's."""
    *outer, base = layers(env)
    own = [layer for first in sub_envs(env)[:1] for layer in list(layers(first))[:-1]]
    wrappers = [
        _Wrapper(
            type(layer).__name__,
            {cls.__name__ for cls in type(layer).__mro__},
            getattr(layer, "_stats_key", "episode"),
        )
        for layer in (*outer, *own)
    ]
    if isinstance(base, AsyncVectorEnv):
        # of an env in another process, only "<Outer<Inner<Task<id>>>>" is seen
        text = base.call("__str__")[0]
        names = re.findall(r"<(\w+)", text)[: -1 if " instance>" in text else -2]
        wrappers += [_Wrapper(name, {name}) for name in names]
    return wrappers[::-1]


def _warn_of_changed_rewards(game: object, wrappers: list[_Wrapper]) -> bool:
    """`wrappers` lie beneath where rewards are read. Returns whether only play can show if ale-py clips."""
    for wrapper in wrappers:
        if any("Reward" in name for name in wrapper.names):
            warnings.warn(
                f"{_NOT_THE_GAMES}, since {wrapper.name} changes the rewards. "
                "Put Gymnasium's RecordEpisodeStatistics inside that wrapper.",
                stacklevel=1,
            )
            return False
    clips = getattr(game, "reward_clipping", None)  # explore_envs's games say, and ale-py's do not
    if clips is None and isinstance(game, AtariVectorEnv):
        if game.spec is None:
            return True
        clips = game.spec.kwargs.get("reward_clipping", True)
        if game.spec.kwargs.get("episodic_life"):
            warnings.warn(f"{_NOT_THE_GAMES}, since episodic_life ends the game at one life.", stacklevel=1)
    if clips is True:
        warnings.warn(
            f"{_NOT_THE_GAMES}, since the env clips its rewards. Make it with reward_clipping=False: "
            "agents clip for themselves.",
            stacklevel=1,
        )
    return False
