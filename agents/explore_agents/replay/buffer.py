"""The steps that an off-policy agent learns from. Each frame is stored once, however many stacks it is in."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.ring import RecordRing, Ring
from explore.kernels.compiler import kernel
from explore_agents.core.memory import require_memory

Stacks = Sequence[torch.Tensor]
"""A batch of observations as one [B, S, ...] per leaf. A leaf that is no stack has S = 1."""


class FrameStore:
    """A ring of frames per leaf. An observation is a row of frame numbers, S for each leaf."""

    def __init__(self, example: Stacks, capacity: int, device: torch.device) -> None:
        self.rings = [Ring(capacity, stack.shape[2:], stack.dtype, device) for stack in example]
        edges = np.cumsum([0, *(stack.shape[1] for stack in example)])
        self._columns = [slice(first, last) for first, last in itertools.pairwise(edges)]
        self.width = int(edges[-1])

    def add(self, stacks: Stacks) -> NumpyArray:
        """Store whole observations. Returns their numbers, [B, width]."""
        pairs = zip(self.rings, stacks, strict=True)
        return np.hstack([ring.append(stack.flatten(0, 1)).reshape(stack.shape[:2]) for ring, stack in pairs])

    def add_successors(self, stacks: Stacks, before: Stacks, before_numbers: NumpyArray) -> NumpyArray:
        """As `add`, but a stack that merely moved on from `before` adds only its newest frame."""
        numbers = np.empty_like(before_numbers)
        for ring, columns, stack, old in zip(self.rings, self._columns, stacks, before, strict=True):
            own = numbers[:, columns]
            if stack.shape[1] > 1:
                own[:, :-1] = before_numbers[:, columns][:, 1:]
                differs = (stack.numpy()[:, :-1] != old.numpy()[:, 1:]).reshape(len(stack), -1).any(axis=1)
                if differs.any():
                    older = stack[differs, :-1]
                    own[differs, :-1] = ring.append(older.flatten(0, 1)).reshape(older.shape[:2])
            own[:, -1] = ring.append(stack[:, -1])
        return numbers

    def take(self, numbers: NumpyArray) -> Stacks:
        return [
            ring.take(numbers[:, columns]) for ring, columns in zip(self.rings, self._columns, strict=True)
        ]

    def holds(self, numbers: NumpyArray) -> NumpyArray:
        """[B]: whether none of an observation's frames has been overwritten. Its first is its oldest."""
        oldest = numbers[:, [columns.start for columns in self._columns]]
        return np.asarray((oldest >= [ring.start for ring in self.rings]).all(axis=1))


NONE = -1
"""In place of a step's number."""


class Sequences(NamedTuple):
    """B runs of consecutive steps, each from one episode. Arrays are [L, B]."""

    records: NumpyArray
    """Past the last step known of an episode, that one is repeated."""
    mask: NumpyArray
    """False for those repeats."""
    slots: NumpyArray
    """Where each record is kept."""

    @property
    def states(self) -> NumpyArray:
        """[L + 1, B, width]: the frame numbers of the first observation and of every successor."""
        return np.concatenate([self.records["obs"][:1], self.records["next_obs"]])


class ReplayBuffer:
    """The newest `size` steps of all envs, numbered as they come, each linked to the one before it in its episode.

    Records never change once written. Links forward are worked out from them, so a checkpoint needs
    to add only the rows that are new.

    Args:
        example: an observation of each env.
        fields: the type of what a record holds, by name, beside `obs`, `next_obs` and `previous`.
            `done` is one of them.
        extra_bytes: what the agent keeps for each step elsewhere, which must fit too.
    """

    def __init__(
        self,
        example: Stacks,
        size: int,
        fields: Mapping[str, Any],
        device: torch.device,
        extra_bytes: int = 0,
    ) -> None:
        envs = len(example[0])
        width = sum(stack.shape[1] for stack in example)
        # An episode has more frames than steps, and those in use must outlast a step of every env.
        frames = size + size // 20 + 4 * envs * width
        links = [("obs", np.int64, (width,)), ("next_obs", np.int64, (width,)), ("previous", np.int64)]
        record = np.dtype([*links, *fields.items()], align=True)
        frame_bytes = sum(stack[0, 0].numel() * stack.itemsize for stack in example)
        self.nbytes = frames * frame_bytes + size * (record.itemsize + 8 + extra_bytes)
        require_memory(self.nbytes, "replay_size", size, device)
        self.frames = FrameStore(example, frames, device)
        self.ring = RecordRing(size, record)
        self.records = self.ring.records
        """Step i is in slot i % size."""
        self.size = size
        self._successors = np.empty(size, np.int64)
        self.latest = np.full(envs, NONE)
        """The newest step of each env's open episode."""

    def __len__(self) -> int:
        return len(self.ring)

    @property
    def rings(self) -> dict[str, Ring]:
        return {"steps": self.ring, **{f"frames{i}": ring for i, ring in enumerate(self.frames.rings)}}

    def add(self, valid: NumpyArray, **fields: NumpyArray) -> NumpyArray:
        """Add a step of each `valid` env, and return their numbers. `fields` are each [N, ...]."""
        numbers = self.ring.add(valid, previous=self.latest, **fields)
        self.latest[valid] = np.where(fields["done"][valid], NONE, numbers)
        self._link(self.ring.end - len(numbers))
        return numbers

    def relink(self) -> None:
        """Call after refilling `rings`. Episodes that were open stay truncated where they are."""
        self.latest[:] = NONE
        self._link(self.ring.start)

    def numbers(self, slots: NumpyArray) -> NumpyArray:
        """The steps that are now in `slots`."""
        return np.asarray(self.ring.start + (slots - self.ring.start) % self.size)

    def whole(self, numbers: NumpyArray, rng: np.random.Generator) -> NumpyArray:
        """`numbers`, with later steps in place of any that have lost their frames.

        Short episodes use up frames before records, so the oldest records may have.
        """
        numbers = numbers.copy()
        while not (whole := self.frames.holds(self.records["obs"][numbers % self.size])).all():
            numbers[~whole] = rng.integers(numbers[~whole] + 1, self.ring.end)
        return numbers

    def earlier(self, numbers: NumpyArray, distances: NumpyArray) -> NumpyArray:
        """The steps `distances` before `numbers`, or the first that is held of their episodes."""
        return _walk_back(self.records["previous"], self.ring.start, numbers.copy(), distances)

    def sequences(self, numbers: NumpyArray, length: int) -> Sequences:
        """Each of `numbers`, and up to `length` − 1 steps that follow it."""
        slots = np.empty((length, len(numbers)), np.int64)
        mask = np.ones((length, len(numbers)), bool)
        slots[0] = numbers % self.size
        for step in range(1, length):
            successors = self._successors[slots[step - 1]]
            mask[step] = successors != NONE
            slots[step] = np.where(mask[step], successors % self.size, slots[step - 1])
        return Sequences(self.records[slots], mask, slots)

    def uniform(
        self, count: int, length: int, rng: np.random.Generator, newest: int | None = None
    ) -> Sequences:
        """`count` sequences whose first steps are drawn uniformly from all steps, or from the `newest`."""
        starts = rng.integers(
            max(self.ring.start, self.ring.end - (newest or self.size)), self.ring.end, count
        )
        return self.sequences(self.whole(starts, rng), length)

    def _link(self, since: int) -> None:
        numbers = np.arange(max(since, self.ring.start), self.ring.end)
        self._successors[numbers % self.size] = NONE
        previous = self.records["previous"][numbers % self.size]
        held = previous >= self.ring.start
        self._successors[previous[held] % self.size] = numbers[held]


def mask_fields(width: int | None, *names: str) -> dict[str, Any]:
    """The fields for action masks; none for an agent without them."""
    return {name: (bool, (width,)) for name in names if width}


@kernel
def _walk_back(previous: NumpyArray, start: int, numbers: NumpyArray, distances: NumpyArray) -> NumpyArray:
    for row, distance in enumerate(distances):
        for _ in range(distance):
            if previous[numbers[row] % len(previous)] < start:
                break
            numbers[row] = previous[numbers[row] % len(previous)]
    return numbers
