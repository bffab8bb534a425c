"""Curves and pictures for TensorBoard."""

import os
import re
import tempfile
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError

ImageCallback = Callable[[], Mapping[str, NumpyArray]]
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
        self.newest: dict[str, float] = {}
        """The points at the step of the latest `write`."""
        self._newest_step = -1
        self.unaveraged: set[str] = set()
        """The tags whose points are `set`, and not averaged."""
        self.before_writing: list[Callable[[], None]] = []
        self.image_callbacks: list[ImageCallback] = []
        self._resumed_at = 0
        self._mark = _new_mark()
        self._continues: str | None = None
        self._totals: dict[str, list[float]] = {}
        self._drawn_at: int | None = None
        self._file: EventFile | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Once unpickled, it writes a file of its own."""
        return vars(self) | {"_file": None, "_resumed_at": 0, "_mark": _new_mark()}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Logger":
        """A copy writes nothing, so that looking ahead in one leaves no trace."""
        twin = memo[id(self)] = Logger()
        return twin

    def position(self) -> dict[str, str]:
        """For a saved state: the mark in the name of the event file that holds its latest curves."""
        mark = self._mark if self._file is not None else self._continues
        return {} if mark is None else {"curves": mark}

    def resume_from(self, step: int, state: Mapping[str, Any]) -> None:
        """Continue the curves of a `state` with a `position`, and have TensorBoard drop theirs after `step`."""
        self.flush()
        self._resumed_at = step
        self._continues = state.get("curves")
        if self._continues != self._mark:
            self._mark = _new_mark()
        self._file = self._drawn_at = None

    def discard(self) -> None:
        """Forget the values that have not been written."""
        for hook in self.before_writing:
            hook()
        self._totals.clear()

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
        self.newest = self.newest | points if step == self._newest_step else dict(points)
        self._newest_step = step
        if self.log_dir is not None and points:
            self._file = self._file or self._new_file(self.log_dir)
            self._file.add_scalars(points, step)
        if self._file is not None and self._pictures_are_due(step, last):
            self._drawn_at = step
            for callback in self.image_callbacks:
                self._file.add_pictures(callback(), step)
        self.flush()
        return points

    def flush(self) -> None:
        """Try again to write what a full disk refused. No file is held open between writes."""
        if self._file is not None:
            self._file.flush()

    def _new_file(self, log_dir: Path) -> "EventFile":
        """The first run writes to `log_dir`, and later ones to run-2 and so on inside it, or their curves would mix.

        A resumed one goes on in its folder, unless another has gone on there since.
        """
        used, folder = 0, log_dir
        while files := sorted(folder.glob(f"events.out.tfevents.*{FILE_SUFFIX}")):
            used += 1
            next_folder = log_dir / f"run-{used + 1}"
            mark = next(
                iter(re.findall(rf"\.([0-9a-f]{{{_MARK_LENGTH}}}){FILE_SUFFIX}$", files[-1].name)), None
            )
            # Files and states of formats before 4 have no mark, so only a lone run is known to be theirs.
            is_own = mark == self._continues and (mark or (used == 1 and not next_folder.exists()))
            if self._resumed_at and (is_own or self._continues == IN_PLACE):
                return EventFile(folder, self._mark, self._resumed_at)
            folder = next_folder
        if used:
            warnings.warn(f"log_dir holds another run's curves, so these go to {folder}.", stacklevel=1)
        return EventFile(folder, self._mark, 0)

    def _pictures_are_due(self, step: int, last: bool) -> bool:
        """They grow rarer as a run goes on, so a long run's files stay small."""
        if self._drawn_at is None:
            return True
        return step - self._drawn_at >= (1 if last else max(10_000, step // 20))


def _checked_folder(log_dir: str | os.PathLike[str]) -> Path:
    if not isinstance(log_dir, str | os.PathLike):
        raise InputError(f"log_dir must be a folder's path, not {log_dir!r}.")
    folder = Path(log_dir).expanduser()
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"log_dir must be a folder, but {path} is a file.")
    return folder


def _new_mark() -> str:
    return uuid.uuid4().hex[:_MARK_LENGTH]


FILE_SUFFIX = ".explore"
IN_PLACE = "log_dir"
"""As a mark: the curves in `log_dir` itself, for a caller that knows them to be its own."""
_MARK_LENGTH = 12
_FRAMING = 64  # bytes, for a record's checksums and a file's header


class EventFile:
    """Gathers events until `flush` hands them to TensorBoard's writer, where trackers find them too.

    That writer's thread dies with a traceback on a full disk, so it is given events only when there is room.

    Args:
        resumed_at: the step that the run in `folder` resumes from. With 0, a new run starts.
    """

    def __init__(self, folder: Path, mark: str, resumed_at: int) -> None:
        from torch.utils.tensorboard import summary  # slow, and most runs without curves never need it

        self._folder, self._suffix = folder, f".{mark}{FILE_SUFFIX}"
        self._writer: Any = None
        self._process = os.getpid()
        self._unwritten: list[Any] = []
        self._warned = False
        if resumed_at:
            self._add(step=resumed_at + 1, session_log={"status": "START"})  # drops the points from there on
        else:
            charts = {
                section: {title: ["Multiline", tags] for title, tags in own.items()}
                for section, own in _LAYOUT.items()
            }
            self._add(summary=summary.custom_scalars(charts))

    def add_scalars(self, points: Mapping[str, float], step: int) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in points.items()]
        self._add(step=step, summary={"value": values})

    def add_pictures(self, pictures: Mapping[str, NumpyArray], step: int) -> None:
        from torch.utils.tensorboard import summary

        for tag, picture in pictures.items():
            if picture.ndim == 3:
                self._add(step=step, summary=summary.image(tag, picture, dataformats="HWC"))
            elif len(picture):
                self._add(step=step, summary=summary.histogram(tag, picture, bins=30))

    def flush(self) -> None:
        """Whatever the disk does not take waits for the next call. Curves are no reason to stop training."""
        if not self._unwritten:
            return
        try:
            self._require_room()
            self._write()
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot write curves to {self._folder}: {error.strerror}. They are kept in memory, "
                    "and written once that can be done.",
                    stacklevel=1,
                )

    def _require_room(self) -> None:
        """Write as much to a scratch file, and as far into it, for systems that limit a file's size."""
        self._folder.mkdir(parents=True, exist_ok=True)
        sizes = [path.stat().st_size for path in self._folder.glob(f"*{FILE_SUFFIX}")]
        with tempfile.TemporaryFile(dir=self._folder) as scratch:
            scratch.seek(max(sizes, default=0))
            scratch.write(bytes(sum(event.ByteSize() + _FRAMING for event in self._unwritten)))

    def _write(self) -> None:
        from torch.utils.tensorboard import FileWriter

        writer = self._writer
        self._writer = None  # one that fails is not used again
        if writer is None or self._process != os.getpid():  # a forked process has no writer's thread
            # Files are read in the order of their names, which tell the time only to the second.
            if any(self._folder.glob(f"events.out.tfevents.{int(time.time()):010d}.*")):
                time.sleep(1 - time.time() % 1)
            writer = FileWriter(self._folder, filename_suffix=self._suffix)
            self._process = os.getpid()
            weakref.finalize(self, _close, writer, self._process)
        for event in self._unwritten:
            writer.add_event(event, walltime=event.wall_time)
        writer.flush()
        self._writer = writer
        self._unwritten = []

    def _add(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._unwritten.append(Event(wall_time=time.time(), **fields))


def _close(writer: Any, process: int) -> None:
    if process == os.getpid():
        with suppress(OSError):  # `flush` has warned of it
            writer.close()
