"""Curves from run folders, as one picture."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, unknown
from explore_agents.runs.files import user_path

_USUAL_TAGS = (
    "episode/return",
    "eval/return",
    "bonus/scaled",
    "pseudo_count/mean",
    "coverage/rooms",
    "coverage/observations",
)
_FORMATS, _MOST_POINTS = ("png", "svg", "pdf", "jpg"), 300


def read_curves(folder: Path) -> dict[str, NumpyArray]:
    """Each scalar curve of one folder of event files, as [points, 2]: step and value."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of every resume
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0, "images": 1}).Reload()
    return {
        tag: np.array([(e.step, e.value) for e in events.Scalars(tag)]) for tag in events.Tags()["scalars"]
    }


def plot(paths: Sequence[Path], tags: Sequence[str], out: Path) -> None:
    """A panel for each tag and a line for each run in or under `paths`. With no tags, the usual ones."""
    runs = {str(folder): read_curves(folder) for path in paths for folder in _folders_with_curves(path)}
    known = {tag for curves in runs.values() for tag in curves}
    for tag in tags:
        if tag not in known:
            raise unknown("tag", tag, known)
    tags = tags or [tag for tag in _USUAL_TAGS if tag in known] or sorted(known)[:1]
    if not tags:
        raise InputError("These runs have no points on any curve yet.")
    with matplotlib.rc_context({"text.parse_math": False}):  # folder names are text, dollars and all
        save_figure(_figure(runs, tags), out)


def check_picture_path(out: Path) -> None:
    if out.suffix[1:].lower() not in _FORMATS:
        raise unknown("picture format", out.suffix[1:], _FORMATS)


def save_figure(figure: Figure, out: Path) -> None:
    check_picture_path(out)
    out = user_path(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=110)


def line_style(index: int) -> dict[str, Any]:
    """Ten colours, and then the same ten with other dashes."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def _figure(runs: dict[str, dict[str, NumpyArray]], tags: Sequence[str]) -> Figure:
    columns = min(len(tags), 2)
    rows = -(-len(tags) // columns)
    figure = Figure((5.5 * columns, 3.2 * rows + 0.22 * -(-len(runs) // columns)), layout="constrained")
    lines = {}
    for panel, tag in enumerate(tags, start=1):
        axes = figure.add_subplot(rows, columns, panel, title=tag, xlabel="steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        for index, (name, curves) in enumerate(runs.items()):
            if tag in curves:
                parts = np.array_split(curves[tag], min(len(curves[tag]), _MOST_POINTS))
                steps, values = np.transpose([part.mean(axis=0) for part in parts])
                marker = "." if len(steps) < 20 else ""
                [lines[name]] = axes.plot(steps, values, marker=marker, **line_style(index))
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _folders_with_curves(path: Path) -> list[Path]:
    folders = sorted({file.parent for file in user_path(path).rglob("events.out.tfevents.*")})
    if not folders:
        raise InputError(f"There are no TensorBoard curves in or under {path}.")
    return folders
