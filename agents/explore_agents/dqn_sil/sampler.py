"""Which stretches of replay are learned from."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.dqn_sil.successes import Successes
from explore_agents.replay.buffer import ReplayBuffer, Sequences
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
