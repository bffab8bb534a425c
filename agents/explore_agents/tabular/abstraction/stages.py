"""Cells that are split by the episode's score."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.state import State, Stateful, restore, snapshot


class Stages(Stateful):
    """Numbers the pairs (place, score). A reward that can be had once then never looks like a loop."""

    def __init__(self) -> None:
        self.pairs: list[tuple[int, float]] = []
        self.numbers: dict[tuple[int, float], int] = {}

    def add(self, place: int, score: float) -> int:
        if (place, score) not in self.numbers:
            self.numbers[place, score] = len(self.pairs)
            self.pairs.append((place, score))
        return self.numbers[place, score]

    def state_dict(self) -> State:
        places, scores = np.array(self.pairs, float).reshape(-1, 2).T
        return {"places": snapshot(places.astype(int)), "scores": snapshot(scores)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        columns = restore(None, state)
        self.pairs = list(zip(columns["places"].tolist(), columns["scores"].tolist(), strict=True))
        self.numbers = {pair: number for number, pair in enumerate(self.pairs)}
