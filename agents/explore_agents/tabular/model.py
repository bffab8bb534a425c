"""What has been seen of an MDP, kept sparsely."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.state import State, Stateful
from explore.kernels.compiler import bare_kernel

END = NONE = -1
"""The successor of a step that ends the planning episode, and the end of a list of edges."""

PAIR = np.dtype(
    [
        ("visits", "<i8"),
        ("rewards", "<f8"),
        ("last_visit", "<i8"),
        ("first_edge", "<i4"),
        ("prior", "<i2"),
        ("survived", "<i2"),
    ]
)
"""`prior` of its visits come from a `TransitionPrior`.
`survived` is whether one has ended neither a life nor the episode."""
EDGE = np.dtype(
    [
        ("count", "<f8"),
        ("prior", "<f4"),
        ("state", "<i4"),
        ("action", "<i4"),
        ("successor", "<i4"),
        ("next", "<i4"),
        ("next_in", "<i4"),
    ]
)
"""A pair's edges are linked by `next`, and those that lead into a state by `next_in`."""


class Model(Stateful):
    """Counts of (state, action, successor), in 32 bytes per pair and 32 per distinct outcome.

    Args:
        freeze_after: ignore a pair's visits beyond this many.
    """

    stateful = ("states", "edge_count", "steps", "first_in")

    def __init__(self, actions: int, freeze_after: int | None = None) -> None:
        self.pairs, self.edges = np.zeros((0, actions), PAIR), np.zeros(0, EDGE)
        self.first_in = np.zeros(0, np.int64)
        self.states = self.edge_count = self.steps = 0
        self._freeze_after = freeze_after or 2**62

    def grow(self, states: int) -> None:
        self.pairs = with_room(self.pairs, states, (0, 0, 0, NONE, 0, 0))
        self.first_in = with_room(self.first_in, states, NONE)
        self.states = states

    def record(self, state: int, action: int, reward: float, successor: int, onward: float = 1.0) -> None:
        """Count a move. Only the share `onward` of it reaches the successor, and the rest ends."""
        actions = self.pairs.shape[1]
        if not (0 <= state < self.states and 0 <= action < actions and END <= successor < self.states):
            raise InputError(
                f"There are {self.states} cells and {actions} actions, "
                f"so no move from {state} by {action} to {successor}."
            )
        self.edges = with_room(self.edges, self.edge_count + 2)
        self.steps += 1
        step = state, action, reward, successor, onward
        self.edge_count = _record(
            self.pairs, self.edges, self.first_in, self.edge_count, self.steps, self._freeze_after, *step
        )

    def set_prior(
        self, state: int, action: int, outcomes: Mapping[int, float], visits: int, survived: int
    ) -> None:
        """Start an untried pair on `visits` visits in these proportions. Each real one then replaces one of them."""
        self.edges = with_room(self.edges, self.edge_count + len(outcomes))
        pair, scale = self.pairs[state, action], visits / sum(outcomes.values())
        pair["visits"], pair["prior"], pair["survived"] = visits, visits, survived
        for successor, count in outcomes.items():
            share = float(np.float32(count * scale))  # what `prior` holds exactly
            self.edge_count = _add(
                self.pairs, self.edges, self.first_in, self.edge_count, state, action, successor, share
            )
            self.edges[self.edge_count - 1]["prior"] = share

    def outcomes(self, state: int, action: int) -> dict[int, float]:
        """The count of each successor."""
        counts, number = {}, self.pairs[state, action]["first_edge"]
        while number != NONE:
            edge = self.edges[number]
            counts[int(edge["successor"])], number = float(edge["count"]), edge["next"]
        return counts

    def state_dict(self) -> State:
        used = {"pairs": self.pairs[: self.states], "edges": self.edges[: self.edge_count]}
        return super().state_dict() | {
            name: torch.from_numpy(rows.copy().view(np.uint8)) for name, rows in used.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        shape = self.states, self.pairs.shape[1]
        self.pairs = state["pairs"].numpy().ravel().view(PAIR).reshape(shape).copy()
        self.edges = state["edges"].numpy().ravel().view(EDGE).copy()


def with_room(array: NumpyArray, rows: int, fill: Any = 0) -> NumpyArray:
    """`array`, or a copy with half as many rows again if it has fewer than `rows`."""
    if len(array) >= rows:
        return array
    larger = np.empty((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)], larger[len(array) :] = array, fill
    return larger


@bare_kernel
def _record(
    pairs: NumpyArray, edges: NumpyArray, first_in: NumpyArray, edge_count: int, time: int, freeze_after: int,
    state: int, action: int, reward: float, successor: int, onward: float,
) -> int:  # fmt: skip
    """Returns the new number of edges."""
    pair = pairs[state, action]
    if pair.visits >= freeze_after:
        return edge_count
    if pair.prior:
        number = pair.first_edge
        while number != NONE:
            edge = edges[number]
            kept = np.float32(edge.prior * (pair.prior - 1) / pair.prior)
            edge.count -= np.float64(edge.prior) - kept
            edge.prior, number = kept, edge.next
        pair.prior -= 1
    else:
        pair.visits += 1
    pair.rewards += reward
    pair.last_visit = time
    pair.survived |= onward == 1 and successor != END
    if onward > 0:
        edge_count = _add(pairs, edges, first_in, edge_count, state, action, successor, onward)
    if onward < 1:
        edge_count = _add(pairs, edges, first_in, edge_count, state, action, END, 1 - onward)
    return edge_count


@bare_kernel
def _add(
    pairs: NumpyArray, edges: NumpyArray, first_in: NumpyArray, edge_count: int,
    state: int, action: int, successor: int, count: float,
) -> int:  # fmt: skip
    pair = pairs[state, action]
    number = pair.first_edge
    while number != NONE:
        if edges[number].successor == successor:
            edges[number].count += count
            return edge_count
        number = edges[number].next
    edge = edges[edge_count]
    edge.count, edge.state, edge.action, edge.successor = count, state, action, successor
    edge.next, pair.first_edge = pair.first_edge, edge_count
    if successor != END:
        edge.next_in, first_in[successor] = first_in[successor], edge_count
    return edge_count + 1
