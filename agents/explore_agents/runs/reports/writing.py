"""report.md, the pictures that it shows, and runs.csv."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib

from explore.core.errors import InputError, number
from explore_agents.runs.paths import user_path
from explore_agents.runs.plots import save_figure
from explore_agents.runs.reports.gathering import Group, gather
from explore_agents.runs.reports.picture import picture
from explore_agents.runs.reports.spreadsheet import write_csv
from explore_agents.runs.reports.table import comparison, escaped, table

_LEGEND = """\
A run's score is its mean true return over its last 100 episodes. Score, coverage (rooms, cells or distinct
observations) and the curves are interquartile means over seeds, with 95% bootstrap intervals. Steps and steps to
the first reward are medians. A run that stopped early keeps its last value to the end of a curve. The chance that
one variant beats another is over pairs of their runs, a tie counting half. runs.csv has a row for each run."""


def report(
    runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    *,
    solved_at: float | None = None,
) -> Path:
    """Compare finished runs over their seeds, as `explore report` does. Returns the path of report.md.

    Args:
        runs: sweeps, runs, or folders that hold some.
        out: the folder to write to; by default report/ in the first of `runs`.
        solved_at: the score that solves a task, in place of the sweep's or the env's own.
    """
    paths = [Path(path) for path in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    envs = gather(paths, None if solved_at is None else number("solved_at", solved_at))
    if not any(group.results for groups in envs.values() for group in groups.values()):
        raise InputError("None of these runs has finished. `explore plot` draws runs that are under way.")
    folder = user_path(paths[0] / "report" if out is None else out)
    sections = ["# Report", _LEGEND]
    for index, (env, groups) in enumerate(envs.items(), start=1):
        sections += [
            f"## {escaped(env)}",
            *_remarks(groups),
            table(groups),
            *filter(None, [comparison(groups)]),
        ]
        if any(group.results for group in groups.values()):
            with matplotlib.rc_context({"text.parse_math": False}):  # names are text, dollars and all
                save_figure(picture(env, groups), folder / f"env-{index}.png")
            sections.append(f"![{escaped(env)}](env-{index}.png)")
    (folder / "report.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    write_csv(envs, folder / "runs.csv")
    return folder / "report.md"


def _remarks(groups: Mapping[str, Group]) -> list[str]:
    marks = {result.solved_at for group in groups.values() for result in group.results}
    left_out = sum(len(group.left_out) for group in groups.values())
    scores = " or ".join(f"{mark:g}" for mark in sorted(mark for mark in marks if mark is not None))
    remarks = [f"Solved at a score of {scores}." if scores else "No score is set to count as solved."]
    if left_out:
        remarks.append(f"Runs that failed or have not finished, and are left out: {left_out}.")
    return [" ".join(remarks)]
