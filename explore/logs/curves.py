"""The TensorBoard writer."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from explore.arrays import NumpyArray

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

Painter = Callable[[], Mapping[str, NumpyArray]]
"""Returns pictures by tag: RGB uint8 [H, W, 3], or the values [n] of a histogram."""

FILE_SUFFIX = ".explore"
_LAYOUT = {
    "Is it learning?": {"True score": ["episode/return$"], "Episode length": ["episode/length$"]},
    "Is it exploring?": {
        "Pseudo-counts": ["pseudo_count/(?!no_gain$)"],
        "Coverage": ["coverage/"],
        "Bonus, raw and scaled": ["bonus/raw$", "bonus/scaled$"],
        "Bonus over task reward": ["bonus/to_task_ratio$"],
    },
    "Where does the time go?": {"Seconds": ["time/(env|bonus|learner)$"]},
}


class Curves:
    """Averages values by tag, and writes each mean as one point. With no `log_dir` it only averages."""

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        self.log_dir = None if log_dir is None else Path(log_dir)
        self.latest: dict[str, float] = {}
        """The newest point of each curve."""
        self.painters: list[Painter] = []
        self._first_step: int | None = None
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._painted_at: int | None = None
        self._writer: SummaryWriter | None = None

    def go_on_from(self, step: int) -> None:
        """Have TensorBoard drop what an earlier writer put after `step`."""
        self._first_step = step + 1 if step else None

    def add(self, tag: str, values: NumpyArray | float) -> None:
        """Count `values` towards the tag's next point."""
        array = np.asarray(values)
        self.add_ratio(tag, float(np.add.reduce(array, None, float)), array.size)

    def add_ratio(self, tag: str, numerator: float = 0.0, denominator: float = 0.0) -> None:
        """The next point is the ratio of the two sums, and waits until the second is positive."""
        total = self._totals[tag]
        total[0] += numerator
        total[1] += denominator

    def add_losses(self, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self.add(name if "/" in name else f"loss/{name}", value)

    def set(self, tag: str, value: float) -> None:
        """Make `value` the tag's next point."""
        self._totals[tag] = [value, 1]

    def write(self, step: int, *, last: bool = False) -> dict[str, float]:
        """Write one point for each tag that has values, and pictures if they are due. Returns the points."""
        points = {tag: total / count for tag, (total, count) in self._totals.items() if count}
        for tag in points:
            del self._totals[tag]
        self.latest.update(points)
        if self.log_dir is not None and points:
            for tag, value in points.items():
                self.writer.add_scalar(tag, value, step)
        if self._writer is not None and self._pictures_are_due(step, last):
            self._paint(step)
        return points

    @property
    def writer(self) -> "SummaryWriter":
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(
                str(self.log_dir), purge_step=self._first_step, flush_secs=5, filename_suffix=FILE_SUFFIX
            )
            if self._first_step is None:
                self._writer.add_custom_scalars(
                    {
                        section: {title: ["Multiline", tags] for title, tags in charts.items()}
                        for section, charts in _LAYOUT.items()
                    }
                )
        return self._writer

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def _pictures_are_due(self, step: int, last: bool) -> bool:
        """They grow rarer as a run goes on, so a long run's files stay small."""
        if self._painted_at is None:
            return True
        return step - self._painted_at >= (1 if last else max(10_000, step // 20))

    def _paint(self, step: int) -> None:
        self._painted_at = step
        for painter in self.painters:
            for tag, picture in painter().items():
                if picture.ndim == 3:
                    self.writer.add_image(tag, picture, step, dataformats="HWC")
                elif len(picture):
                    self.writer.add_histogram(tag, picture, step, bins=30)
