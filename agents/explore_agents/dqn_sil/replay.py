"""Which steps of replay are learned from: new ones, novel ones, and those that led to a reward."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.dqn_sil.networks import REWARD_COUNTS
from explore_agents.replay.buffer import ReplayBuffer, Sequences, mask_fields
from explore_agents.replay.priorities import Priorities

_NEW = 2048  # actions
_LEAST_PRIORITY = 0.02


class Sampler(Stateful):
    """A quarter of the sequences are new, three eighths led to a reward, and the rest pass through novel steps."""

    stateful = ("priorities", "successes")

    def __init__(self, replay: ReplayBuffer, random: np.random.Generator) -> None:
        self._replay, self._random = replay, random
        self.priorities, self.successes = Priorities(replay.size), Successes(len(replay.latest))

    def set_novelty(self, slots: NumpyArray, novelty: NumpyArray) -> None:
        self.priorities[slots] = novelty + _LEAST_PRIORITY

    def draw(self, count: int, length: int) -> Sequences:
        replay, random = self._replay, self._random
        start, end = replay.ring.start, replay.ring.end
        steps, back = replay.numbers(self.priorities.draw(count, random)), random.integers(length, size=count)
        for row, kind in enumerate((np.arange(count) + random.random()) / count):
            if kind < 1 / 4:
                steps[row] = random.integers(max(start, end - _NEW), end)
            elif kind < 5 / 8 and len(success := self.successful(1)):
                steps[row] = success[0]
        return replay.sequences(replay.whole(replay.earlier(steps, back), random), length)

    def successful(self, count: int) -> NumpyArray:
        """The numbers of `count` steps on the way to a reward, or of none while there has been none."""
        replay = self._replay
        return replay.whole(
            replay.earlier(*self.successes.draw(count, replay.ring.start, self._random)), self._random
        )

    def are_recent(self, slots: NumpyArray) -> NumpyArray:
        """Whether the policy that took these steps is still near enough for a policy gradient."""
        return np.asarray(self._replay.numbers(slots) >= self._replay.ring.end - 2 * _NEW)


_Kind: TypeAlias = tuple[int, int]  # the count of rewards, and the power of two of the reward's size
# The number of its last step, its length, and the steps between the previous reward and its start
_Stretch: TypeAlias = tuple[int, int, int]

_LATEST, _BEST = 48, 16  # stretches of each kind
_LONGEST, _SHORT, _BREVITY = 400, 150, 0.98


def _stretch(end: int, length: int, before: int) -> _Stretch:
    """A short way is kept whole, lost lives included, and a long one from the last lost life.

    A death can change the game, as by removing an enemy. A policy that was shown only what follows it
    would not know how to begin.
    """
    return (end, before + length, 0) if before + length <= _SHORT else (end, length, before)


class Successes(Stateful):
    """Stretches of play that ended in a reward, each from the reward or a lost life before it.

    Every kind of reward is drawn equally often, so one that was found once is replayed as much as one
    that every game gets. Half of a kind's draws are from its latest stretches, and half from those whose
    episodes went on to earn most. The latest alone would repeat the policy's habit, even where another
    way to an equal reward leads further.
    """

    stateful = ("stretches", "best")

    def __init__(self, envs: int) -> None:
        self.stretches: dict[_Kind, list[_Stretch]] = {}
        self.best: dict[_Kind, list[tuple[float, _Stretch]]] = {}
        """Each with the sum of its episode's positive rewards, lowest first."""
        self._lengths, self._before = np.zeros((2, envs), np.int64)
        self._earned = np.zeros(envs)
        self._episodes: list[dict[_Kind, _Stretch]] = [{} for _ in range(envs)]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The episodes that were under way are not resumed."""
        super().load_state_dict(state)
        self._lengths[:] = self._before[:] = self._earned[:] = 0
        self._episodes = [{} for _ in self._episodes]

    def add(self, numbers: NumpyArray, reward: NumpyArray, count: NumpyArray, cut: NumpyArray) -> None:
        """Note a step of every env. `cut` marks those that lost a life or ended an episode."""
        self._lengths = np.minimum(self._lengths + 1, _LONGEST)
        for env in np.flatnonzero(reward > 0):
            kind = min(int(count[env]), REWARD_COUNTS), math.frexp(reward[env])[1]
            stretch = _stretch(int(numbers[env]), int(self._lengths[env]), int(self._before[env]))
            self._episodes[env][kind] = stretch
            self.stretches[kind] = [*self.stretches.get(kind, [])[1 - _LATEST :], stretch]
            self._earned[env] += reward[env]
        self._before = np.minimum(self._before + cut * self._lengths, _SHORT) * (reward <= 0)
        self._lengths[cut | (reward > 0)] = 0

    def end_episodes(self, done: NumpyArray, oldest: int) -> None:
        """Rank their stretches against those that end from step `oldest` on. The later wins a tie."""
        for env in np.flatnonzero(done):
            for kind, stretch in self._episodes[env].items():
                held = [(earned, other) for earned, other in self.best.get(kind, []) if other[0] >= oldest]
                self.best[kind] = sorted([*held, (float(self._earned[env]), stretch)])[-_BEST:]
            self._episodes[env], self._earned[env], self._before[env] = {}, 0, 0

    def are_routine(self, counts: NumpyArray) -> NumpyArray:
        """Whether the reward that makes each of these counts has been had so often that the policy can fetch it."""
        times = np.zeros(REWARD_COUNTS + 1)
        for (count, _), latest in self.stretches.items():
            times[count] += len(latest)
        return np.asarray(times[np.minimum(counts, REWARD_COUNTS)] >= _LATEST)

    def draw(self, count: int, oldest: int, random: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
        """`count` places in stretches that end from step `oldest` on, or none if there are none.

        Each is a last step and a distance back from it. Shorter ways from the previous reward are drawn more.
        """
        groups = []
        for kind, kept in self.stretches.items():
            if latest := [stretch for stretch in kept if stretch[0] >= oldest]:
                best = [stretch for _, stretch in self.best.get(kind, []) if stretch[0] >= oldest]
                groups += [np.array(latest), np.array(best or latest)]
        if not groups:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        weights = [group[:, 1] * _BREVITY ** (group[:, 1] + group[:, 2]) for group in groups]
        shares = np.concatenate([each / each.sum() for each in weights]) / len(groups)
        ends, lengths, _ = random.choice(np.concatenate(groups), count, p=shares).T
        return ends, np.asarray(random.integers(lengths))


class TargetCache:
    """The latest steps that were given targets (Daley and Amato 2019), so that a minibatch mixes many sequences."""

    def __init__(self, size: int, frames_width: int, mask_width: int | None = None) -> None:
        numbers = [(name, np.float32) for name in ("q", "value", "advantage", "weight", "log_prob")]
        indices = [("obs", np.int64, (frames_width,)), ("action", np.int64), ("rewards_before", np.int64)]
        self._rows, self._added = (
            np.zeros(
                size, [*indices, *numbers, ("on_policy", bool), *mask_fields(mask_width, "mask").items()]
            ),
            0,
        )

    def add(self, taken: NumpyArray, **columns: NumpyArray) -> None:
        slots = (self._added + np.arange(taken.sum())) % len(self._rows)
        for name, column in columns.items():
            self._rows[name][slots] = column[taken]
        self._added += len(slots)

    def draw(
        self, size: int, holds: Callable[[NumpyArray], NumpyArray], random: np.random.Generator
    ) -> tuple[NumpyArray, NumpyArray]:
        """`size` rows drawn uniformly, and a quarter as many drawn by their weight, to imitate.

        `holds` says which observations replay still has.
        """
        rows = self._rows[: self._added]
        rows = rows[holds(rows["obs"])]
        if not len(rows):
            return rows, rows
        if (own := rows["advantage"][rows["on_policy"]]).size:
            rows["advantage"] = (rows["advantage"] - own.mean()) / (own.std() + 0.005)
        weights = rows["weight"].astype(float)
        imitated = (
            random.choice(len(rows), size // 4, p=weights / weights.sum()) if weights.any() else slice(0)
        )
        return rows[random.integers(len(rows), size=size)], rows[imitated]
