"""Observations in replay: each frame is stored once, however many stacks it is part of."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore_agents.replay.ring import Ring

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
