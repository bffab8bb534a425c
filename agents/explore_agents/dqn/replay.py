"""The transitions that DQN learns from."""

from typing import NamedTuple

import numpy as np
import psutil
import torch

from explore.arrays import NumpyArray
from explore.errors import InputError
from explore.kernels.compiler import kernel
from explore_agents.dqn.frames import FrameStore, Stacks
from explore_agents.ring import Ring

_NONE = -1


class Sample(NamedTuple):
    records: NumpyArray
    """[n, B]: a step and those that follow it. Past the last one known, that one is repeated."""
    taken: NumpyArray
    """[n, B]: False for those repeats."""
    returns: NumpyArray
    """[B]: the discounted task reward and bonus to the episode's end; NaN while that is unknown."""


class Replay:
    """The newest `size` transitions of all envs, each linked to the one before it in its episode.

    Records never change once written. Links forward and Monte Carlo returns are worked out from
    them, so a checkpoint needs to add only the rows that are new.

    Args:
        example: an observation of each env.
    """

    def __init__(self, example: Stacks, size: int, gamma: float, device: torch.device) -> None:
        envs, width = len(example[0]), sum(stack.shape[1] for stack in example)
        # An episode has more frames than steps, and those in use must outlast a step of every env.
        frames = size + size // 20 + 4 * envs * width
        self._record = np.dtype(
            [
                ("obs", np.int64, (width,)),
                ("next_obs", np.int64, (width,)),
                ("previous", np.int64),
                ("action", np.int64),
                ("task_reward", np.float32),
                ("bonus", np.float32),
                ("end_value", np.float32),  # what an episode that was cut short was still worth
                ("terminated", bool),
                ("ended", bool),
            ],
            align=True,
        )
        frame_bytes = sum(stack[0, 0].numel() * stack.itemsize for stack in example)
        self.nbytes = frames * frame_bytes + size * (self._record.itemsize + 12)
        _require_memory(self.nbytes, size, device)
        self.frames = FrameStore(example, frames, device)
        self._ring = Ring(size, (self._record.itemsize,), torch.uint8, torch.device("cpu"))
        self._records = self._ring.slots.numpy().view(self._record)[:, 0]
        self._successors, self._returns = np.empty(size, np.int64), np.empty(size, np.float32)
        self._size, self._gamma = size, gamma
        self._latest = np.full(envs, _NONE)

    def __len__(self) -> int:
        return self._ring.end - self._ring.start

    @property
    def logs(self) -> dict[str, Ring]:
        return {"steps": self._ring, **{f"frames{i}": ring for i, ring in enumerate(self.frames.rings)}}

    def add(self, valid: NumpyArray, **fields: NumpyArray) -> None:
        """Add a step of each `valid` env. `fields` are those of a record, each [N, ...]."""
        records = np.zeros(len(valid), self._record)
        for name, values in {**fields, "previous": self._latest}.items():
            records[name] = values
        records = records[valid]
        numbers = self._ring.append(
            torch.from_numpy(records.view(np.uint8).reshape(-1, self._record.itemsize))
        )
        self._latest[valid] = np.where(records["ended"], _NONE, numbers)
        self._link(self._ring.end - len(records))

    def relink(self) -> None:
        """Call after refilling `logs`. Episodes that were open stay cut short where they are."""
        self._latest[:] = _NONE
        self._link(self._ring.start)

    def sample(self, size: int, steps: int, random: np.random.Generator) -> Sample:
        """`size` transitions drawn uniformly, each with up to `steps` − 1 that follow it."""
        numbers = random.integers(self._ring.start, self._ring.end, size)
        # Short episodes use up frames before records, so the oldest records may have lost theirs.
        while not (whole := self.frames.holds(self._records["obs"][numbers % self._size])).all():
            numbers[~whole] = random.integers(numbers[~whole] + 1, self._ring.end)
        slots, taken = np.empty((steps, size), np.int64), np.ones((steps, size), bool)
        slots[0] = numbers % self._size
        for step in range(1, steps):
            successors = self._successors[slots[step - 1]]
            taken[step] = successors != _NONE
            slots[step] = np.where(taken[step], successors % self._size, slots[step - 1])
        return Sample(self._records[slots], taken, self._returns[slots[0]])

    def _link(self, since: int) -> None:
        ring = self._ring
        _link(self._records, self._successors, self._returns, ring.start, since, ring.end, self._gamma)


@kernel
def _link(
    records: NumpyArray,
    successors: NumpyArray,
    returns: NumpyArray,
    start: int,
    since: int,
    end: int,
    gamma: float,
) -> None:
    """Link the records from `since` on to their predecessors, and fill in finished episodes' returns."""
    size = len(records)
    for number in range(max(start, since), end):
        record = records[number % size]
        successors[number % size], returns[number % size] = _NONE, np.nan
        if record["previous"] >= start:
            successors[record["previous"] % size] = number
        if record["ended"]:
            total, earlier = np.float64(record["end_value"]), number
            while earlier >= start:
                step = records[earlier % size]
                total = step["task_reward"] + step["bonus"] + gamma * total
                returns[earlier % size] = total
                earlier = step["previous"]


def _require_memory(needed: int, size: int, device: torch.device) -> None:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"A replay_size of {size:,} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of "
            f"{device.type} memory is free. Set replay_size below {size * free // needed:,}."
        )
