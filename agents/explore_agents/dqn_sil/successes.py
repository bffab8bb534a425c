"""The stretches of replay that led to a reward, which the policy imitates."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.dqn_sil.networks import REWARD_COUNTS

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
        if "best" not in state:  # an earlier file, whose stretches have only an end and a length
            padded = {kind: [(*each, 0) for each in kept] for kind, kept in state["stretches"].items()}
            state = {"stretches": padded, "best": {}}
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
