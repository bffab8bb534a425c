"""A TensorBoard event file.

TensorBoard's own writer has a thread, which cannot be copied, and which dies with a traceback on a full disk.
"""

import io
import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explore.core.arrays import NumpyArray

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
