"""Curves and pictures for TensorBoard."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.logs.event_file import FILE_SUFFIX as FILE_SUFFIX
from explore.logs.event_file import EventFile

Painter = Callable[[], Mapping[str, NumpyArray]]
"""Returns pictures by tag: RGB uint8 [H, W, 3], or the values [n] of a histogram."""

_LAYOUT = {
    "Is it learning?": {
        "True score": ["episode/return$"],
        "Evaluation score": ["eval/return$"],
        "Episode length": ["episode/length$"],
    },
    "Is it exploring?": {
        "Pseudo-counts": ["pseudo_count/(?!no_gain$)"],
        "Coverage": ["coverage/"],
        "Bonus, raw and scaled": ["bonus/raw$", "bonus/scaled$"],
        "Intrinsic return": ["episode/intrinsic_return$"],
        "Bonus over task reward": ["bonus/to_task_ratio$"],
    },
    "Where does the time go?": {"Seconds": ["time/(env|bonus|learner)$"]},
}


class Logger:
    """Averages values by tag, and writes each mean as one point. With no `log_dir` it only averages."""

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        self.log_dir = None if log_dir is None else _checked_folder(log_dir)
        self.latest: dict[str, float] = {}
        """The newest point of each curve."""
        self.unaveraged: set[str] = set()
        """The tags whose points are `set`, and not averaged."""
        self.before_writing: list[Callable[[], None]] = []
        self.painters: list[Painter] = []
        self._resumed_at = 0
        self._totals: dict[str, list[float]] = {}
        self._painted_at: int | None = None
        self._file: EventFile | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Once unpickled, it writes a file of its own."""
        return vars(self) | {"_file": None, "_resumed_at": 0}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Logger":
        """A copy writes nothing, so that looking ahead in one leaves no trace."""
        twin = memo[id(self)] = Logger()
        return twin

    def go_on_from(self, step: int) -> None:
        """Continue the latest run in `log_dir`, and have TensorBoard drop what that wrote after `step`."""
        self.flush()
        self._resumed_at, self._file, self._painted_at = step, None, None

    def add(self, tag: str, values: NumpyArray | float) -> None:
        """Count `values` towards the tag's next point."""
        array = np.asarray(values)
        self.add_ratio(tag, float(np.add.reduce(array, None, float)), array.size)

    def add_ratio(self, tag: str, numerator: float = 0.0, denominator: float = 0.0) -> None:
        """The next point is the ratio of the two sums, and waits until the second is positive."""
        total = self._totals.setdefault(tag, [0.0, 0.0])
        total[0] += numerator
        total[1] += denominator

    def add_losses(self, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self.add(name if "/" in name else f"loss/{name}", value)

    def set(self, tag: str, value: float) -> None:
        """Make `value` the tag's next point."""
        self._totals[tag] = [value, 1]
        self.unaveraged.add(tag)

    def write(self, step: int, *, last: bool = False) -> dict[str, float]:
        """Write one point for each tag that has values, and pictures if they are due. Returns the points."""
        for hook in self.before_writing:
            hook()
        points = {tag: total / count for tag, (total, count) in self._totals.items() if count}
        for tag in points:
            del self._totals[tag]
        self.latest.update(points)
        if self.log_dir is not None and points:
            self._file = self._file or EventFile(self.log_dir, self._resumed_at, _LAYOUT)
            self._file.add_scalars(points, step)
        if self._file is not None and self._pictures_are_due(step, last):
            self._painted_at = step
            for painter in self.painters:
                self._file.add_pictures(painter(), step)
        self.flush()
        return points

    def flush(self) -> None:
        """Try again to write what a full disk refused. No file is held open, so closing is the same."""
        if self._file is not None:
            self._file.flush()

    close = flush

    def _pictures_are_due(self, step: int, last: bool) -> bool:
        """They grow rarer as a run goes on, so a long run's files stay small."""
        if self._painted_at is None:
            return True
        return step - self._painted_at >= (1 if last else max(10_000, step // 20))


def _checked_folder(log_dir: str | os.PathLike[str]) -> Path:
    if not isinstance(log_dir, str | os.PathLike):
        raise InputError(f"log_dir must be a folder's path, not {log_dir!r}.")
    folder = Path(log_dir).expanduser()
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"log_dir must be a folder, but {path} is a file.")
    return folder
