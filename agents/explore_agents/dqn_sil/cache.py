"""Steps with their targets, waiting to be learned from."""

from collections.abc import Callable

import numpy as np

from explore.core.arrays import NumpyArray
from explore_agents.replay.buffer import mask_fields


class TargetCache:
    """The latest steps that were given targets (Daley and Amato 2019), so that a minibatch mixes many sequences."""

    def __init__(self, size: int, frames_width: int, mask_width: int | None = None) -> None:
        numbers = [(name, np.float32) for name in ("q", "value", "advantage", "weight", "log_prob")]
        indices = [("obs", np.int64, (frames_width,)), ("action", np.int64), ("rewards_before", np.int64)]
        self._rows, self._added = (
            np.zeros(
                size, [*indices, *numbers, ("on_policy", bool), *mask_fields(mask_width, "mask").items()]
            ),
            0,
        )

    def add(self, taken: NumpyArray, **columns: NumpyArray) -> None:
        slots = (self._added + np.arange(taken.sum())) % len(self._rows)
        for name, column in columns.items():
            self._rows[name][slots] = column[taken]
        self._added += len(slots)

    def draw(
        self, size: int, holds: Callable[[NumpyArray], NumpyArray], random: np.random.Generator
    ) -> tuple[NumpyArray, NumpyArray]:
        """`size` rows drawn uniformly, and a quarter as many drawn by their weight, to imitate.

        `holds` says which observations replay still has.
        """
        rows = self._rows[: self._added]
        rows = rows[holds(rows["obs"])]
        if not len(rows):
            return rows, rows
        if (own := rows["advantage"][rows["on_policy"]]).size:
            rows["advantage"] = (rows["advantage"] - own.mean()) / (own.std() + 0.005)
        weights = rows["weight"].astype(float)
        imitated = (
            random.choice(len(rows), size // 4, p=weights / weights.sum()) if weights.any() else slice(0)
        )
        return rows[random.integers(len(rows), size=size)], rows[imitated]
