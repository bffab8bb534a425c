"""Nearest neighbours within each env's episode."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.kernels.compiler import kernel, run_in_threads


class EpisodeNeighbours(Stateful):
    """The newest `capacity` points of each env's episode. Memory is taken as episodes grow longer.

    Distances are squared Euclidean ones. With `one_way_axes` they are a quasimetric instead: the most by which
    the earlier point is higher on any of the first so many axes, plus the Euclidean distance on the others.
    """

    stateful = ("points", "lengths")

    def __init__(self, width: int, capacity: int, one_way_axes: int = 0) -> None:
        self.capacity, self._one_way_axes = capacity, one_way_axes
        self.points = np.zeros((0, width, 0), np.float32)  # points last, so that a vector holds 16 of them
        self.lengths = np.zeros(0, np.int64)

    def add(
        self, points: NumpyArray, envs: NumpyArray, opens: NumpyArray, num_envs: int, k: int
    ) -> NumpyArray:
        """[B, k] distances to each of B points from the nearest before it, padded with infinity.

        After those B, `points` has the start of each episode that a row `opens`, which replaces that env's memory.
        """
        starts = np.zeros((len(envs), points.shape[1]), np.float32)
        points, starts[opens] = np.split(points, [len(envs)])
        if len(self.lengths) != num_envs:
            self.points = np.zeros((num_envs, self.points.shape[1], 0), np.float32)
            self.lengths = np.zeros(num_envs, np.int64)
        needed = min(self.lengths.max() + np.bincount(envs).max() + 1, self.capacity)
        if needed > self.points.shape[2]:
            extra = min(2 * needed, self.capacity) - self.points.shape[2]
            self.points = np.pad(self.points, [(0, 0), (0, 0), (0, extra)])
        nearest = np.full((len(points), k), np.inf, np.float32)
        arguments = self.points, self.lengths, self._one_way_axes, points, envs, opens, starts, nearest
        run_in_threads(_add, *arguments, parts=num_envs, elements=points.size)
        return nearest


@kernel
def _add(
    worker: int, workers: int, memories: NumpyArray, lengths: NumpyArray, one_way_axes: int,
    points: NumpyArray, envs: NumpyArray, opens: NumpyArray, starts: NumpyArray, nearest: NumpyArray,
) -> None:  # fmt: skip
    room = memories.shape[2]
    distances, descents = np.empty(room, np.float32), np.empty(room, np.float32)
    for env in range(worker, len(memories), workers):
        memory = memories[env]
        for row in np.flatnonzero(envs == env):
            if opens[row]:
                memory[:, 0], lengths[env] = starts[row], 1
            held = min(lengths[env], room)
            distances[:held] = 0
            for axis in range(one_way_axes, len(memory)):
                here, others = points[row, axis], memory[axis]
                for other in range(held):
                    distances[other] += (others[other] - here) ** 2
            if one_way_axes:
                descents[:held] = 0
                for axis in range(one_way_axes):
                    here, others = points[row, axis], memory[axis]
                    for other in range(held):
                        descents[other] = max(descents[other], others[other] - here)
                for other in range(held):
                    distances[other] = np.sqrt(distances[other]) + descents[other]
            _keep_least(distances[:held], nearest[row])
            memory[:, lengths[env] % room] = points[row]
            lengths[env] += 1


@kernel
def _keep_least(values: NumpyArray, least: NumpyArray) -> None:
    """An insertion sort, newest first, since the newest points are usually the nearest."""
    for value in values[::-1]:
        if value < least[-1]:
            place = len(least) - 1
            while place > 0 and least[place - 1] > value:
                least[place] = least[place - 1]
                place -= 1
            least[place] = value
