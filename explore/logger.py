"""TensorBoard curves, and the ones that a bonus writes."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from explore.arrays import NumpyArray
from explore.bonus import Bonus

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class Curves:
    """Averages values by tag, and writes each mean as one point. With no `log_dir` it only averages."""

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        self.log_dir = None if log_dir is None else Path(log_dir)
        self.latest: dict[str, float] = {}
        """The newest point of each curve."""
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self._writer: SummaryWriter | None = None

    def add(self, tag: str, values: NumpyArray | float) -> None:
        """Count `values` towards the tag's next point."""
        total = self._totals[tag]
        total[0] += float(np.sum(values, dtype=float))
        total[1] += np.size(values)

    def add_losses(self, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self.add(name if "/" in name else f"loss/{name}", value)

    def set(self, tag: str, value: float) -> None:
        """Make `value` the tag's next point."""
        self._totals[tag] = [value, 1]

    def write(self, step: int) -> dict[str, float]:
        """Write one point for each tag that has values, and return the points."""
        points = {tag: total / count for tag, (total, count) in self._totals.items() if count}
        self._totals.clear()
        self.latest.update(points)
        if self.log_dir is not None and points:
            for tag, value in points.items():
                self.writer.add_scalar(tag, value, step)
        return points

    @property
    def writer(self) -> "SummaryWriter":
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(self.log_dir), flush_secs=5)
        return self._writer

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def log_bonus(curves: Curves, bonus: Bonus, raw: NumpyArray, scaled: NumpyArray) -> None:
    """Add the valid rows of the latest `observe` to the bonus and pseudo-count curves."""
    curves.add("bonus/raw", raw)
    curves.add("bonus/scaled", scaled)
    if bonus.last_counts is not None:
        finite = np.isfinite(bonus.last_counts)
        curves.add("pseudo_count/mean", bonus.last_counts[finite])
        curves.add("pseudo_count/no_gain", ~finite)
    for tag, value in bonus.gauges().items():
        curves.set(tag, value)
