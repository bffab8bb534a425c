"""Stepping a vector env for an agent: true transitions, split rewards and true scores."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from explore.arrays import NumpyArray, Tree, map_tree, to_numpy
from explore.autoreset import StepDecoder
from explore.errors import InputError
from explore.logs.coverage import Coverage
from explore.logs.curves import Curves
from explore.seeding import derive_seed
from explore.state import State, Stateful
from explore.transitions import Transitions
from explore.wrappers import EXTRINSIC, INTRINSIC
from explore_agents.environments import AnyVectorEnv, step_while

RECENT_EPISODES = 100


class Step(NamedTuple):
    """One step of N envs. Arrays are [N]; `transitions` is [1, N]."""

    transitions: Transitions
    task_reward: NumpyArray
    wrapped_bonus: NumpyArray | None
    """The scaled bonus of an env made by `explore.wrap`."""
    terminated: NumpyArray
    ended: NumpyArray
    """Terminated or truncated."""
    info: Mapping[str, Any]
    score: NumpyArray
    """The episode's true return, this step included."""
    life_lost: NumpyArray
    """Whether `info["lives"]` fell on this step, within the episode."""


class Timers(Stateful):
    """Seconds spent in each phase."""

    stateful = ("seconds",)

    def __init__(self) -> None:
        self.seconds = {"env": 0.0, "bonus": 0.0, "learner": 0.0}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a block, less whatever phases inside it count for themselves."""
        start, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        self.seconds[name] += time.perf_counter() - start - (sum(self.seconds.values()) - counted)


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


class Collector(Stateful):
    """Owns the env. After its state is loaded, episodes start afresh on new seeds."""

    stateful = ("steps", "scores", "coverage")

    def __init__(self, env: AnyVectorEnv, seed: int, curves: Curves, timers: Timers) -> None:
        self.env, self._seed, self._curves, self._timers = env, seed, curves, timers
        self.decoder = StepDecoder.for_env(env)
        self.steps = 0
        """Valid transitions so far, over all envs."""
        self.scores, self.coverage = Scores(), Coverage(self.decoder.observations, curves)
        self._started = False
        self.returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self._lives = np.zeros(env.num_envs)

    @property
    def obs(self) -> Tree:
        """The observations to act in, [N, ...]."""
        if not self._started:
            obs, info = self.env.reset(seed=derive_seed(self._seed, f"envs from step {self.steps}"))
            self.decoder.reset(obs)
            self._lives = _lives(info, self.env.num_envs)
            self.decoder.observations.checked(self.decoder.obs, (self.env.num_envs,), "The env's observation")
            self.returns[:], self._lengths[:], self._started = 0, 0, True
        return self.decoder.obs

    def step(self, action: Tree, meanwhile: Callable[[], object] | None = None) -> Step:
        """`action` is not checked, since an agent's own are always in the space.

        `meanwhile` is called once, while the emulator runs if the env is ale-py's native one.
        """
        with self._timers.phase("env"):
            obs, reward, terminated, truncated, info = (
                self.env.step(action)
                if meanwhile is None
                else step_while(self.env, action, self._timers.phase("learner")(meanwhile))
            )
        terminated = to_numpy(terminated).astype(bool)
        ended = terminated | to_numpy(truncated).astype(bool)
        task_reward, wrapped_bonus = _split_reward(to_numpy(reward).astype(float), info)
        action = map_tree(lambda rows: rows[None], action)
        transitions = self.decoder.step(action, obs, ended, info, task_reward)
        self.decoder.observations.checked(
            transitions.next_obs, transitions.valid.shape, "The env's observation"
        )
        if not np.isfinite(task_reward).all():
            raise InputError(f"The env's reward is NaN or infinite after {self.steps:,} steps.")
        score = self.returns + task_reward
        self._keep_score(task_reward, transitions.valid[0], ended)
        self.coverage.add(transitions.next_obs, transitions.valid[0], info)
        before, self._lives = self._lives, _lives(info, len(ended))
        reached = self._lives
        if self.decoder.mode is AutoresetMode.SAME_STEP:
            reached = np.where(ended, _lives(info.get("final_info", {}), len(ended)), reached)
        life_lost = transitions.valid[0] & (reached < before)
        if self.decoder.mode is AutoresetMode.DISABLED and ended.any():
            obs, reset_info = self.env.reset(options={"reset_mask": ended.copy()})
            self._lives = np.where(self.decoder.reset(obs, ended), _lives(reset_info, len(ended)), reached)
        return Step(transitions, task_reward, wrapped_bonus, terminated, ended, info, score, life_lost)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = False

    def _keep_score(self, reward: NumpyArray, valid: NumpyArray, ended: NumpyArray) -> None:
        self.steps += int(valid.sum())
        self.returns += reward
        self._lengths += valid
        if self.scores.first_reward_step is None and (reward > 0).any():
            self.scores.first_reward_step = self.steps
        if ended.any():
            self._curves.add("episode/return", self.returns[ended])
            self._curves.add("episode/length", self._lengths[ended])
            self.scores.recent.extend(self.returns[ended].tolist())
            self.scores.episodes += int(ended.sum())
            self.returns[ended] = self._lengths[ended] = 0


def _split_reward(reward: NumpyArray, info: Mapping[str, Any]) -> tuple[NumpyArray, NumpyArray | None]:
    """The task's part and, if the env is wrapped, the bonus."""
    bonus = None
    # Where each sub-env has its own wrapper, same-step autoreset moves a last step's keys to final_info.
    for source in (info, info.get("final_info", {})):
        if INTRINSIC in source and EXTRINSIC in source:
            present = source.get(f"_{INTRINSIC}", True)
            reward = np.where(present, source[EXTRINSIC], reward)
            bonus = np.where(present, source[INTRINSIC], 0.0 if bonus is None else bonus)
    return reward, bonus


def _lives(info: Mapping[str, Any], num_envs: int) -> NumpyArray:
    """NaN where the env does not say."""
    return np.where(info.get("_lives", True), info.get("lives", np.full(num_envs, np.nan)), np.nan)
