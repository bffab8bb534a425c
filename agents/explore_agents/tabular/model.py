"""What has been seen of an MDP, kept sparsely."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.arrays import NumpyArray
from explore.kernels.compiler import bare_kernel
from explore.state import State, Stateful
from explore_agents.tabular.cells import with_room

END = NONE = -1
"""The successor of a step that ends the planning episode, and the end of a list of edges."""

PAIR = np.dtype([("visits", "<i8"), ("rewards", "<f8"), ("last_visit", "<i8"), ("first_edge", "<i8")])
EDGE = np.dtype(
    [
        ("count", "<i8"),
        ("state", "<i4"),
        ("action", "<i4"),
        ("successor", "<i8"),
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
        self.pairs = with_room(self.pairs, states, (0, 0, 0, NONE))
        self.first_in = with_room(self.first_in, states, NONE)
        self.states = states

    def record(self, state: int, action: int, reward: float, successor: int) -> None:
        self.edges = with_room(self.edges, self.edge_count + 1)
        self.steps += 1
        step = state, action, reward, successor
        self.edge_count = _record(
            self.pairs, self.edges, self.first_in, self.edge_count, self.steps, self._freeze_after, *step
        )

    def state_dict(self) -> State:
        used = {"pairs": self.pairs[: self.states], "edges": self.edges[: self.edge_count]}
        return super().state_dict() | {
            name: torch.from_numpy(rows.copy().view(np.uint8)) for name, rows in used.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.pairs = (
            state["pairs"].numpy().ravel().view(PAIR).reshape(self.states, self.pairs.shape[1]).copy()
        )
        self.edges = state["edges"].numpy().ravel().view(EDGE).copy()


@bare_kernel
def _record(
    pairs: NumpyArray, edges: NumpyArray, first_in: NumpyArray, edge_count: int, time: int, freeze_after: int,
    state: int, action: int, reward: float, successor: int,
) -> int:  # fmt: skip
    """Returns the new number of edges."""
    pair = pairs[state, action]
    if pair.visits >= freeze_after:
        return edge_count
    pair.visits += 1
    pair.rewards += reward
    pair.last_visit = time
    number = pair.first_edge
    while number != NONE:
        if edges[number].successor == successor:
            edges[number].count += 1
            return edge_count
        number = edges[number].next
    edge = edges[edge_count]
    edge.count, edge.state, edge.action, edge.successor = 1, state, action, successor
    edge.next, pair.first_edge = pair.first_edge, edge_count
    if successor != END:
        edge.next_in, first_in[successor] = first_in[successor], edge_count
    return edge_count + 1
