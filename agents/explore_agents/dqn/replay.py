"""DQN's replay: uniform draws, with Monte Carlo returns."""

from typing import NamedTuple

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel
from explore_agents.replay.buffer import ReplayBuffer, mask_fields
from explore_agents.replay.frames import Stacks

_FIELDS = {
    "action": np.int64,
    "extrinsic_reward": np.float32,
    "bonus": np.float32,
    "end_value": np.float32,  # what a truncated episode was still worth
    "terminated": bool,
    "done": bool,
    "reward_count": np.uint8,  # one byte fits in what is padding in version 1's records
}


class Sample(NamedTuple):
    records: NumpyArray
    """[n, B]: a step and those that follow it. Past the last one known, that one is repeated."""
    taken: NumpyArray
    """[n, B]: False for those repeats."""
    returns: NumpyArray
    """[B]: the discounted task reward and bonus to the episode's end; NaN while that is unknown."""


class Replay(ReplayBuffer):
    """Returns are worked out from the records, like the links, and are not saved."""

    def __init__(
        self, example: Stacks, size: int, gamma: float, device: torch.device, mask_width: int | None = None
    ) -> None:
        super().__init__(example, size, _FIELDS | mask_fields(mask_width, "next_mask"), device, extra_bytes=4)
        self._returns, self._gamma = np.empty(size, np.float32), gamma

    def sample(self, size: int, steps: int, random: np.random.Generator) -> Sample:
        """`size` transitions drawn uniformly, each with up to `steps` − 1 that follow it."""
        records, taken, slots = self.uniform(size, steps, random)
        return Sample(records, taken, self._returns[slots[0]])

    def _link(self, since: int) -> None:
        super()._link(since)
        columns = [
            self.records[name] for name in ("extrinsic_reward", "bonus", "end_value", "done", "previous")
        ]
        _fill_returns(self._returns, self.ring.start, since, self.ring.end, self._gamma, *columns)


@kernel
def _fill_returns(
    returns: NumpyArray, start: int, since: int, end: int, gamma: float,
    extrinsic: NumpyArray, bonus: NumpyArray, end_value: NumpyArray, done: NumpyArray, previous: NumpyArray,
) -> None:  # fmt: skip
    """Fill in the returns of the episodes that ended from step `since` on."""
    size = len(returns)
    for number in range(max(start, since), end):
        returns[number % size] = np.nan
        if done[number % size]:
            total, earlier = np.float64(end_value[number % size]), number
            while earlier >= start:
                slot = earlier % size
                total = extrinsic[slot] + bonus[slot] + gamma * total
                returns[slot], earlier = total, previous[slot]
