"""Stepping a vector env for an agent: true transitions, split rewards and true scores."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.core.arrays import NumpyArray, Tree, map_tree, to_tensor
from explore.core.errors import InputError
from explore.core.seeding import derive_seed
from explore.core.state import Stateful
from explore.core.transitions import Transitions
from explore.logs.coverage import Coverage
from explore.logs.episodes import InfoLog
from explore.logs.logger import Logger
from explore.spaces import Codec
from explore.steps.decoder import StepDecoder
from explore.steps.infos import as_dict, reached
from explore.steps.values import device_of, read_reset, read_step
from explore.wrappers.base import EXTRINSIC, INTRINSIC, find_wrappers
from explore_agents.core.environments import AnyVectorEnv, step_while
from explore_agents.core.masks import ActionMasks
from explore_agents.core.scores import Games, Scores


class Step(NamedTuple):
    """One step of N envs. Arrays are [N]; `transitions` is [1, N]."""

    transitions: Transitions
    extrinsic_reward: NumpyArray
    wrapped_bonus: NumpyArray | None
    """The scaled bonus of an env made by `explore.wrap`."""
    terminated: NumpyArray
    done: NumpyArray
    """Terminated or truncated."""
    info: Mapping[str, Any]
    score: NumpyArray
    """The episode's extrinsic return, this step included."""
    life_lost: NumpyArray
    """Whether `info["lives"]` fell on this step, within the episode."""
    game_score: NumpyArray
    """The game's own final score where one is over, and otherwise NaN."""
    next_mask: NumpyArray | None = None
    """[N, K]: the actions that the state reached allows, with `action_mask`."""

    @property
    def next_obs(self) -> Tree:
        """The states reached, [N, ...]. Where an episode has ended, its last."""
        return map_tree(lambda rows: rows[0], self.transitions.next_obs)


class Timers(Stateful):
    """Seconds spent in each phase."""

    stateful = ("seconds",)

    def __init__(self) -> None:
        self.seconds = {"env": 0.0, "bonus": 0.0, "learner": 0.0}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a block, less whatever phases inside it count for themselves."""
        start = time.perf_counter()
        counted = sum(self.seconds.values())
        yield
        self.seconds[name] += time.perf_counter() - start - (sum(self.seconds.values()) - counted)


class Collector(Stateful):
    """Owns the env. After its state is loaded, episodes start afresh on new seeds."""

    stateful = ("steps", "scores", "coverage")

    def __init__(
        self,
        env: AnyVectorEnv,
        seed: int,
        logger: Logger,
        timers: Timers,
        action_mask: str | None = None,
        log_info: Sequence[str] = (),
    ) -> None:
        self.env, self._seed, self._timers = env, seed, timers
        self.decoder = StepDecoder.for_env(env)
        self.steps = 0
        """Valid transitions so far, over all envs."""
        self.scores = Scores()
        self.coverage = Coverage(self.decoder.observations, logger)
        self.used: Codec | None = None
        """The part of each observation to check, unless whoever reads it does."""
        self.games = Games(env, self.scores, logger)
        self._rewards = RewardSplitter(env, self.games.rewards.note_changes_outside_the_bonus)
        self._infos = InfoLog(log_info, logger)
        self.masks = None
        if action_mask is not None:
            self.masks = ActionMasks(action_mask, env.single_action_space, env.num_envs)
        self._started = False
        self._device: torch.device | None = None
        self.returns = np.zeros(env.num_envs)
        """The extrinsic return of each episode so far."""

    @property
    def obs(self) -> Tree:
        """The observations to act in, [N, ...]."""
        if not self._started:
            self._start()
        return self.decoder.obs

    @property
    def mask(self) -> NumpyArray | None:
        """The actions that `obs` allows, bool [N, K]; None without `action_mask`."""
        if not self._started:
            self._start()
        return None if self.masks is None else self.masks.current

    def step(self, action: Tree, meanwhile: Callable[[], object] | None = None) -> Step:
        """`action` is not checked, since an agent's own are always in the space.

        `meanwhile` is called once, while the emulator runs if the env is ale-py's native one.
        """
        if not self._started:
            self._start()
        decoder, games = self.decoder, self.games
        obs, reward, terminated, done, info = read_step(self._step_env(action, meanwhile), decoder.num_envs)
        if not np.isfinite(reward).all():
            raise InputError(f"The env's reward is NaN or infinite after {self.steps:,} steps.")
        rewards = self._rewards.split(reward, info)
        extrinsic = games.rewards.of_the_env(rewards.extrinsic, info)
        transitions = decoder.step(map_tree(lambda rows: rows[None], action), obs, done, info, extrinsic)
        self._check(transitions.next_obs, transitions.valid.shape)
        valid = transitions.valid[0]
        self.steps += int(np.count_nonzero(valid))
        earned = extrinsic * valid
        score = self.returns + earned
        self.returns[:] = score
        self.returns[done] = 0
        self.coverage.add(transitions.next_obs, valid, info)
        self._infos.add(info, done & valid)
        next_mask = None if self.masks is None else self.masks.step(info, decoder.resetting)
        same_step = decoder.mode is AutoresetMode.SAME_STEP
        life_lost = games.add(earned, valid, terminated, done, info, same_step=same_step, steps=self.steps)
        if decoder.mode is AutoresetMode.DISABLED and done.any():
            self._reset(done)
        return Step(
            transitions,
            rewards.task,
            rewards.bonus,
            terminated,
            done,
            as_dict(info, decoder.num_envs),
            score,
            life_lost,
            games.finish(decoder.first),
            next_mask,
        )

    def truncate(self, mask: NumpyArray) -> NumpyArray:
        """End these episodes between two steps, and log their games as they stand.

        Returns the rows that restarted, since some envs ignore the mask and reset all.
        """
        if not mask.any():
            return mask.copy()
        restarted = self._reset(mask)
        self.games.abandon(restarted)
        return restarted

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = False

    def _start(self) -> None:
        obs, info = read_reset(self.env.reset(seed=derive_seed(self._seed, f"envs from step {self.steps}")))
        restarted = self.decoder.reset(obs)
        self._check(self.decoder.obs, (self.env.num_envs,))
        self._rewards.start()
        self.games.start(info)
        if self.masks is not None:
            self.masks.reset(info, restarted)
        self.returns[:] = 0
        self._device = device_of(obs)
        self._started = True

    def _check(self, obs: Tree, lead: tuple[int, ...]) -> None:
        if self.used is not None:
            self.used.checked(obs, lead, "The env's observation")

    def _reset(self, mask: NumpyArray) -> NumpyArray:
        obs, info = read_reset(self.env.reset(options={"reset_mask": mask.copy()}))
        restarted = self.decoder.reset(obs, mask)
        self.games.restart(restarted, info)
        if self.masks is not None:
            self.masks.reset(info, restarted)
        self.returns[restarted] = 0
        return restarted

    def _step_env(self, action: Tree, meanwhile: Callable[[], object] | None) -> Any:
        if self._device is not None:  # an env that gives tensors takes them
            action = map_tree(lambda rows: to_tensor(np.array(rows), self._device), action)
        with self._timers.phase("env"):
            if meanwhile is None:
                return self.env.step(action)
            return step_while(self.env, action, self._timers.phase("learner")(meanwhile))


class Rewards(NamedTuple):
    """Each is [N]. The task's part, at the wrapper's `extrinsic_coef`, and the bonus add up to the env's reward."""

    extrinsic: NumpyArray
    """As it was beneath the bonus."""
    task: NumpyArray
    """That, and whatever wrappers outside the bonus have added or taken."""
    bonus: NumpyArray | None


class RewardSplitter:
    def __init__(self, env: AnyVectorEnv, note_changes: Callable[[], None]) -> None:
        """`note_changes` is called if a reward from another process is not the sum of the parts in its info."""
        self._note_changes = note_changes
        self._wrappers = find_wrappers(env)
        # They are asked directly where they can be, since behind a frame skip the info shows only one frame.
        if sum(wrapper.take_sums().shape[1] for wrapper in self._wrappers) != env.num_envs:
            self._wrappers = []

    def start(self) -> None:
        """Forget the rewards from before a reset."""
        for wrapper in self._wrappers:
            wrapper.take_sums()

    def split(self, reward: NumpyArray, info: Any) -> Rewards:
        if self._wrappers:
            extrinsic, bonus = np.hstack([wrapper.take_sums() for wrapper in self._wrappers])
            weight = self._wrappers[0].extrinsic_coef
        elif (bonus := reached(info, INTRINSIC, len(reward))) is not None and (
            extrinsic := reached(info, EXTRINSIC, len(reward))
        ) is not None:
            extrinsic = np.where(np.isnan(bonus), reward, extrinsic)
            bonus = np.nan_to_num(bonus)
            weight = 1.0
        else:
            return Rewards(reward, reward, None)
        change = reward - (weight * extrinsic + bonus)
        rounding = 1e-6 * (np.abs(weight * extrinsic) + np.abs(bonus))  # of float32
        change[np.abs(change) <= rounding] = 0
        if not self._wrappers and change.any():
            self._note_changes()
        if weight == 0:
            return Rewards(extrinsic, extrinsic, bonus + change)
        return Rewards(extrinsic, extrinsic + change / weight, bonus)
