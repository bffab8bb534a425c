"""Which steps of replay are learned from: novel or surprising ones, and those that led to a reward."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.ring import RecordRing
from explore.core.state import Saved, Stateful
from explore_agents.dqn_sil.settings import FIXED
from explore_agents.replay.buffer import ReplayBuffer, Sequences, mask_fields
from explore_agents.replay.priorities import Priorities


class Sampler(Stateful):
    """Three eighths of the sequences led to a reward, and the rest pass through steps of high priority."""

    stateful = ("priorities", "successes")

    def __init__(self, replay: ReplayBuffer, rng: np.random.Generator) -> None:
        self._replay, self._rng = replay, rng
        self.priorities = Priorities(replay.size)
        self.successes = Successes(len(replay.latest))

    def match_replay(self) -> None:
        """After a load, replay may hold other steps than were saved. Only those that it holds may be drawn."""
        replay = self._replay
        slots = np.arange(replay.size)
        held = replay.numbers(slots) < replay.ring.end
        self.priorities[slots] = np.where(held, np.maximum(self.priorities[slots], FIXED.least_priority), 0)
        self.successes.forget_from(replay.ring.end)

    def prioritize(self, slots: NumpyArray, priorities: NumpyArray) -> None:
        self.priorities[slots] = priorities.clip(max=1e6) + FIXED.least_priority  # their sum must stay finite

    def draw(self, count: int, length: int) -> Sequences:
        replay, rng = self._replay, self._rng
        steps = replay.numbers(self.priorities.draw(count, rng))
        back = rng.integers(length, size=count)
        successes = self.successful(int(FIXED.successful_share * count + rng.random()))
        steps[: len(successes)] = successes
        return replay.sequences(replay.whole(replay.earlier(steps, back), rng), length)

    def successful(self, count: int) -> NumpyArray:
        """The numbers of up to `count` steps on the way to a reward. Any that have lost their frames are left out."""
        replay = self._replay
        ends, distances = self.successes.draw(count, replay.ring.start, self._rng)
        numbers = replay.earlier(ends, distances)
        return np.asarray(numbers[replay.frames.holds(replay.records["obs"][numbers % replay.size])])


_Kind: TypeAlias = tuple[int, int]  # the count of rewards, and the power of two of the reward's size
# The number of its last step, its length, and the steps between the previous reward and its start
_Trajectory: TypeAlias = tuple[int, int, int]


def _trajectory(end: int, length: int, before: int) -> _Trajectory:
    """A short one is kept whole, lost lives included, and a long one from its last failure.

    A death can change the game, as by removing an enemy. A policy that was shown only what follows it
    would not know how to begin.
    """
    return (end, before + length, 0) if before + length <= FIXED.short_success else (end, length, before)


class Successes(Stateful):
    """Trajectories that ended in a reward, each from the reward or the failure before it.

    Every kind of reward is drawn equally often, so one that was found once is replayed as much as one
    that every game gets. Half of a kind's draws are from its latest trajectories, and half from those whose
    episodes went on to earn most. The latest alone would repeat the policy's habit, even where another
    path to an equal reward leads further.
    """

    stateful: ClassVar[Saved] = {"stretches": "latest", "best": "best"}

    def __init__(self, envs: int) -> None:
        self.latest: dict[_Kind, list[_Trajectory]] = {}
        self.best: dict[_Kind, list[tuple[float, _Trajectory]]] = {}
        """Each with the sum of its episode's positive rewards, lowest first."""
        self._lengths, self._before = np.zeros((2, envs), np.int64)
        self._earned = np.zeros(envs)
        self._episodes: list[dict[_Kind, _Trajectory]] = [{} for _ in range(envs)]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The episodes that were under way are not resumed."""
        super().load_state_dict(state)
        self._lengths[:] = self._before[:] = self._earned[:] = 0
        self._episodes = [{} for _ in self._episodes]

    def add(self, numbers: NumpyArray, reward: NumpyArray, count: NumpyArray, cut: NumpyArray) -> None:
        """Note a step of every env. `cut` marks those that ended an episode, lost a life or ran out of patience."""
        self._lengths = np.minimum(self._lengths + 1, FIXED.longest_success)
        for env in np.flatnonzero(reward > 0):
            kind = min(int(count[env]), FIXED.reward_counts), math.frexp(reward[env])[1]
            trajectory = _trajectory(int(numbers[env]), int(self._lengths[env]), int(self._before[env]))
            self._episodes[env][kind] = trajectory
            self.latest[kind] = [*self.latest.get(kind, [])[1 - FIXED.latest_kept :], trajectory]
            self._earned[env] += reward[env]
        self._before = np.minimum(self._before + cut * self._lengths, FIXED.short_success) * (reward <= 0)
        self._lengths[cut | (reward > 0)] = 0

    def end_episodes(self, done: NumpyArray, oldest: int) -> None:
        """Rank their trajectories against those that end from step `oldest` on. The later wins a tie."""
        for env in np.flatnonzero(done):
            for kind, trajectory in self._episodes[env].items():
                held = [(earned, other) for earned, other in self.best.get(kind, []) if other[0] >= oldest]
                self.best[kind] = sorted([*held, (float(self._earned[env]), trajectory)])[-FIXED.best_kept :]
            self._episodes[env], self._earned[env], self._before[env] = {}, 0, 0

    def forget_from(self, step: int) -> None:
        """Drop the trajectories that end at this step or later, whose numbers will be used again."""
        self.latest = {kind: [each for each in kept if each[0] < step] for kind, kept in self.latest.items()}
        self.best = {kind: [each for each in kept if each[1][0] < step] for kind, kept in self.best.items()}

    def are_routine(self, counts: NumpyArray) -> NumpyArray:
        """Whether the reward that makes each of these counts has been had so often that the policy can fetch it."""
        times = np.zeros(FIXED.reward_counts + 1)
        for (count, _), latest in self.latest.items():
            times[count] += len(latest)
        return np.asarray(times[np.minimum(counts, FIXED.reward_counts)] >= FIXED.latest_kept)

    def draw(self, count: int, oldest: int, rng: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
        """`count` places in trajectories that end from step `oldest` on, or none if there are none.

        Each is a last step and a distance back from it. Shorter trajectories from the previous reward are drawn more.
        """
        groups = []
        for kind, kept in self.latest.items():
            if latest := [trajectory for trajectory in kept if trajectory[0] >= oldest]:
                best = [trajectory for _, trajectory in self.best.get(kind, []) if trajectory[0] >= oldest]
                groups += [np.array(latest), np.array(best or latest)]
        if not groups:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        weights = [group[:, 1] * FIXED.brevity ** (group[:, 1] + group[:, 2]) for group in groups]
        shares = np.concatenate([each / each.sum() for each in weights]) / len(groups)
        ends, lengths, _ = rng.choice(np.concatenate(groups), count, p=shares).T
        return ends, np.asarray(rng.integers(lengths))


class TargetCache:
    """The latest steps that were given targets (Daley and Amato 2019), so that a minibatch mixes many sequences."""

    def __init__(self, size: int, frames_width: int, actions: int, mask_width: int | None = None) -> None:
        targets = [("q", np.float32), ("value", np.float32), ("policy", np.float32, (actions,))]
        indices = [("obs", np.int64, (frames_width,)), ("action", np.int64), ("rewards_before", np.int64)]
        self.ring = RecordRing(size, np.dtype([*indices, *targets, *mask_fields(mask_width, "mask").items()]))

    def draw(
        self, size: int, holds: Callable[[NumpyArray], NumpyArray], rng: np.random.Generator
    ) -> NumpyArray:
        """`size` rows, or none, from those whose observations replay still `holds`."""
        rows = self.ring.records[: len(self.ring)]
        rows = rows[holds(rows["obs"])]
        return rows[rng.integers(len(rows), size=size)] if len(rows) else rows
