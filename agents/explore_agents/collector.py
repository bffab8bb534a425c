"""Stepping a vector env for an agent: true transitions, split rewards and true scores."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.arrays import NumpyArray, Tree, map_tree, to_tensor
from explore.autoreset import StepDecoder
from explore.boundary.infos import as_dict
from explore.boundary.values import device_of, read_reset, read_step
from explore.errors import InputError
from explore.logs.coverage import Coverage
from explore.logs.curves import Curves
from explore.seeding import derive_seed
from explore.state import Stateful
from explore.transitions import Transitions
from explore_agents.environments import AnyVectorEnv, step_while
from explore_agents.rewards import RewardSplitter
from explore_agents.scores import RECENT_EPISODES, Games, Scores

__all__ = ["RECENT_EPISODES", "Collector", "Scores", "Step", "Timers"]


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
    """The episode's extrinsic return, this step included."""
    life_lost: NumpyArray
    """Whether `info["lives"]` fell on this step, within the episode."""
    game_score: NumpyArray
    """The game's own final score where one is over, and otherwise NaN."""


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


class Collector(Stateful):
    """Owns the env. After its state is loaded, episodes start afresh on new seeds."""

    stateful = ("steps", "scores", "coverage")

    def __init__(self, env: AnyVectorEnv, seed: int, curves: Curves, timers: Timers) -> None:
        self.env, self._seed, self._timers = env, seed, timers
        self.decoder = StepDecoder.for_env(env)
        self.steps = 0
        """Valid transitions so far, over all envs."""
        self.scores, self.coverage = Scores(), Coverage(self.decoder.observations, curves)
        self._rewards, self._games = RewardSplitter(env), Games(env, self.scores, curves)
        self._started = False
        self._device: torch.device | None = None
        self.returns = np.zeros(env.num_envs)
        """The extrinsic return of each episode so far."""

    @property
    def obs(self) -> Tree:
        """The observations to act in, [N, ...]."""
        if not self._started:
            obs, info = read_reset(
                self.env.reset(seed=derive_seed(self._seed, f"envs from step {self.steps}"))
            )
            self.decoder.reset(obs)
            self.decoder.observations.checked(self.decoder.obs, (self.env.num_envs,), "The env's observation")
            self._rewards.start()
            self._games.start(info)
            self.returns[:], self._device, self._started = 0, device_of(obs), True
        return self.decoder.obs

    def step(self, action: Tree, meanwhile: Callable[[], object] | None = None) -> Step:
        """`action` is not checked, since an agent's own are always in the space.

        `meanwhile` is called once, while the emulator runs if the env is ale-py's native one.
        """
        decoder, games = self.decoder, self._games
        obs, reward, terminated, ended, info = read_step(self._step_env(action, meanwhile), decoder.num_envs)
        if not np.isfinite(reward).all():
            raise InputError(f"The env's reward is NaN or infinite after {self.steps:,} steps.")
        rewards = self._rewards.split(reward, info)
        extrinsic = games.true_reward(rewards.extrinsic, info)
        transitions = decoder.step(map_tree(lambda rows: rows[None], action), obs, ended, info, extrinsic)
        decoder.observations.checked(transitions.next_obs, transitions.valid.shape, "The env's observation")
        valid = transitions.valid[0]
        self.steps += int(np.count_nonzero(valid))
        if self.scores.first_reward_step is None and (extrinsic > 0).any():
            self.scores.first_reward_step = self.steps
        score = self.returns + (earned := extrinsic * valid)
        self.returns[:] = score
        self.returns[ended] = 0
        self.coverage.add(transitions.next_obs, valid, info)
        same_step = decoder.mode is AutoresetMode.SAME_STEP
        life_lost = games.add(earned, valid, terminated, ended, info, same_step=same_step)
        if decoder.mode is AutoresetMode.DISABLED and ended.any():
            self._reset(ended)
        return Step(
            transitions,
            rewards.task,
            rewards.bonus,
            terminated,
            ended,
            as_dict(info, decoder.num_envs),
            score,
            life_lost,
            games.finish(decoder.first),
        )

    def truncate(self, mask: NumpyArray) -> NumpyArray:
        """End these episodes between two steps, and log their games as they stand.

        Returns the rows that restarted, since some envs ignore the mask and reset all.
        """
        if not mask.any():
            return mask.copy()
        restarted = self._reset(mask)
        self._games.abandon(restarted)
        return restarted

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = False

    def _reset(self, mask: NumpyArray) -> NumpyArray:
        obs, info = read_reset(self.env.reset(options={"reset_mask": mask.copy()}))
        restarted = self.decoder.reset(obs, mask)
        self._games.restart(restarted, info)
        self.returns[restarted] = 0
        return restarted

    def _step_env(self, action: Tree, meanwhile: Callable[[], object] | None) -> Any:
        if self._device is not None:  # an env that gives tensors takes them
            action = map_tree(lambda rows: to_tensor(np.array(rows), self._device), action)
        with self._timers.phase("env"):
            if meanwhile is None:
                return self.env.step(action)
            return step_while(self.env, action, self._timers.phase("learner")(meanwhile))
