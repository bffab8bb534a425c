"""Which stretches of replay are learned from."""

import math

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.dqn_sil.networks import REWARD_COUNTS
from explore_agents.replay.buffer import ReplayBuffer, Sequences
from explore_agents.replay.priorities import Priorities

_NEW = 2048  # actions
_LEAST_PRIORITY = 0.02
_KEPT = 48  # successes of each kind
_LONGEST, _BREVITY = 400, 0.98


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


class Successes(Stateful):
    """The latest stretches of play that ended in a reward, each from the reward or lost life before it.

    They are kept by kind: the count of rewards, and the reward's size. Every kind is drawn equally
    often, so a reward that was found once is replayed as much as one that every game gets.
    """

    stateful = ("stretches",)

    def __init__(self, envs: int) -> None:
        self.stretches: dict[tuple[int, int], list[tuple[int, int]]] = {}
        """The number of each one's last step, and its length."""
        self.lengths = np.zeros(envs, np.int64)

    def add(self, numbers: NumpyArray, reward: NumpyArray, count: NumpyArray, cut: NumpyArray) -> None:
        """Note a step of every env. `cut` marks those that lost a life or ended an episode."""
        self.lengths = np.minimum(self.lengths + 1, _LONGEST)
        for env in np.flatnonzero(reward > 0):
            kind = min(int(count[env]), REWARD_COUNTS), math.frexp(reward[env])[1]
            stretch = int(numbers[env]), int(self.lengths[env])
            self.stretches[kind] = [*self.stretches.get(kind, [])[1 - _KEPT :], stretch]
        self.lengths[cut | (reward > 0)] = 0

    def are_routine(self, counts: NumpyArray) -> NumpyArray:
        """Whether the reward that makes each of these counts has been had so often that the policy can fetch it."""
        times = np.zeros(REWARD_COUNTS + 1)
        for (count, _), kept in self.stretches.items():
            times[count] += len(kept)
        return np.asarray(times[np.minimum(counts, REWARD_COUNTS)] >= _KEPT)

    def draw(self, count: int, oldest: int, random: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
        """`count` places in stretches that end from step `oldest` on, or none if there are none.

        Each is a last step and a distance back from it. Shorter stretches are drawn more.
        """
        kinds = [np.array(kept) for kept in self.stretches.values() if kept[-1][0] >= oldest]
        if not kinds:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        weights = [(kept[:, 0] >= oldest) * kept[:, 1] * _BREVITY ** kept[:, 1] for kept in kinds]
        shares = np.concatenate([each / each.sum() for each in weights]) / len(kinds)
        ends, lengths = random.choice(np.concatenate(kinds), count, p=shares).T
        return ends, np.asarray(random.integers(lengths))
