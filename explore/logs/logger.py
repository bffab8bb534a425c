"""Curves and pictures for TensorBoard."""

import io
import os
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError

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


FILE_SUFFIX = ".explore"
_VERSION = "brain.Event:2"


class EventFile:
    """Gathers records until `flush` appends them.

    Args:
        resumed_at: the step that the latest run in `log_dir` goes on from. With 0, a new run starts.
        layout: the tags of each chart of each section, for the Custom Scalars tab.
    """

    def __init__(self, log_dir: Path, resumed_at: int, layout: Mapping[str, Mapping[str, list[str]]]) -> None:
        from torch.utils.tensorboard import summary  # slow, and most runs without curves never need it

        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}.{os.getpid()}{FILE_SUFFIX}"
        self.path = _run_folder(log_dir, resumed=resumed_at > 0) / name
        self._unwritten, self._warned = bytearray(), False
        self._add(file_version=_VERSION)
        if resumed_at:
            self._add(step=resumed_at + 1, session_log={"status": "START"})  # drops the points from there on
        else:
            charts = {
                section: {title: ["Multiline", tags] for title, tags in own.items()}
                for section, own in layout.items()
            }
            self._add(summary=summary.custom_scalars(charts))

    def add_scalars(self, points: Mapping[str, float], step: int) -> None:
        for tag, value in points.items():
            self._add(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})

    def add_pictures(self, pictures: Mapping[str, NumpyArray], step: int) -> None:
        """Each is RGB uint8 [H, W, 3], or the values [n] of a histogram."""
        from torch.utils.tensorboard import summary

        for tag, picture in pictures.items():
            if picture.ndim == 3:
                self._add(step=step, summary=summary.image(tag, picture, dataformats="HWC"))
            elif len(picture):
                self._add(step=step, summary=summary.histogram(tag, picture, bins=30))

    def flush(self) -> None:
        """Whatever the disk does not take waits for the next call. Curves are no reason to stop training."""
        try:
            while self._unwritten:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("ab", buffering=0) as file:
                    del self._unwritten[: file.write(self._unwritten)]
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot write curves to {self.path.parent}: {error.strerror}. They are kept in memory, "
                    "and written once that can be done.",
                    stacklevel=1,
                )

    def _add(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from torch.utils.tensorboard import RecordWriter

        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._unwritten += record.getvalue()


def _run_folder(log_dir: Path, resumed: bool) -> Path:
    """The first run writes to `log_dir`, and later ones to run-2 and so on inside it, or their curves would mix."""
    used, unused = [], log_dir
    while any(unused.glob(f"events.out.tfevents.*{FILE_SUFFIX}")):
        used.append(unused)
        unused = log_dir / f"run-{len(used) + 1}"
    if used and resumed:
        return used[-1]
    if used:
        warnings.warn(f"log_dir holds another run's curves, so these go to {unused}.", stacklevel=1)
    return unused
