"""Many runs compared: report.md with its tables and pictures, and runs.csv."""

import csv
import math
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, number
from explore_agents.runs.files import user_path
from explore_agents.runs.plots import save_figure
from explore_agents.runs.report_data import (
    Group,
    Result,
    gather,
    interquartile_mean,
    on_grid,
    probability_of_improvement,
)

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


_COLUMNS = ("Bonus", "Seeds", "Solved", "Score [95%]", "Each seed", "Steps", "First reward", "Coverage")


def table(groups: Mapping[str, Group]) -> str:
    rows = [[escaped(name), *_cells(group)] for name, group in groups.items()]
    return _markdown(_COLUMNS, rows)


def comparison(groups: Mapping[str, Group]) -> str | None:
    """The chance that a run of each row beats one of each column; None with fewer than two variants."""
    scores = {name: [r.score for r in group.results if r.score is not None] for name, group in groups.items()}
    scores = {escaped(name): own for name, own in scores.items() if own}

    def cell(row: str, column: str) -> str:
        chance, low, high = probability_of_improvement(scores[row], scores[column])
        several = min(len(scores[row]), len(scores[column])) > 1
        return "" if row == column else f"{chance:.0%}" + several * f" [{low:.0%}, {high:.0%}]"

    rows = [[row, *(cell(row, column) for column in scores)] for row in scores]
    return _markdown(["Chance that this beats", *scores], rows) if len(scores) > 1 else None


def _markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, rule, *rows])


def escaped(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def _cells(group: Group) -> list[str]:
    results = sorted(group.results, key=lambda result: result.config.seed)
    seeds = f"{len(results)} of {len(results) + len(group.left_out)}" if group.left_out else f"{len(results)}"
    if not results:
        return [seeds, *[""] * (len(_COLUMNS) - 2)]
    coverage = [result.coverage[-1, 1] for result in results if result.coverage is not None]
    return [
        seeds,
        "" if results[0].solved_at is None else f"{sum(result.solved for result in results)}",
        _score(results),
        ", ".join("-" if result.score is None else _number(result.score) for result in results),
        _median_steps([result.summary["steps"] for result in results]),
        _median_steps([result.summary["first_reward_step"] or math.inf for result in results]),
        f"{interquartile_mean(coverage).value:,.0f}" if coverage else "",
    ]


def _score(results: Sequence[Result]) -> str:
    scores = [result.score for result in results if result.score is not None]
    if not scores:
        return "no episode ended"
    value, low, high = (_number(float(part)) for part in interquartile_mean(scores))
    return value if len(scores) == 1 else f"{value} [{low}, {high}]"


def _median_steps(steps: Sequence[float]) -> str:
    median = statistics.median(steps)
    return "never" if math.isinf(median) else f"{median:,.0f}"


def _number(value: float) -> str:
    return f"{value:z,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


_POINTS = 60


def picture(env: str, groups: Mapping[str, Group]) -> Figure:
    variants = {name: group.results for name, group in groups.items() if group.results}
    heights = (3.4, 0.9 + 0.25 * len(variants))
    figure = Figure((11, sum(heights)), layout="constrained")
    figure.suptitle(env, fontweight="bold")
    above, below = figure.subfigures(2, height_ratios=heights)  # type: ignore[misc]
    has_coverage = any(result.coverage is not None for results in variants.values() for result in results)
    curves = above.subplots(1, 1 + has_coverage, squeeze=False)[0]
    score, first, solved = below.subplots(1, 3, sharey=True)
    last = max(result.summary["steps"] for results in variants.values() for result in results)
    grid = np.linspace(0, last, _POINTS + 1)[1:]
    lines = []
    for row, results in enumerate(variants.values()):
        colour, dashes = f"C{row % 10}", ("-", "--", ":", "-.")[row // 10 % 4]
        kinds = (
            [result.scores for result in results],
            [result.coverage for result in results],
        )
        for axes, runs in zip(curves, kinds, strict=False):
            _band(axes, grid, [curve for curve in runs if curve is not None], colour, dashes)
        lines += curves[0].plot([], [], color=colour, linestyle=dashes)
        _dots((score, first, solved), row, results, colour)
    above.legend(lines, variants, loc="outside right center", frameon=False)
    for axes, title in zip(curves, ("True score", "Coverage"), strict=False):
        axes.set(title=title, xlabel="steps", xlim=(0, last))
    score.set(
        title="Final score",
        yticks=range(len(variants)),
        yticklabels=list(variants),
        ylim=(len(variants) - 0.5, -0.5),
    )
    first.set(title="Steps to first reward (× never)", xlim=(-0.03 * last, 1.03 * last))
    solved.set(title="Seeds that solve", xlim=(0, 1))
    solved.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in (*curves, first):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in (*curves, score, first, solved):
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure


def _band(axes: Axes, grid: NumpyArray, runs: Sequence[NumpyArray], colour: str, dashes: str) -> None:
    if runs:
        estimate = interquartile_mean([on_grid(curve, grid) for curve in runs])
        axes.plot(grid, estimate.value, color=colour, linestyle=dashes)
        axes.fill_between(grid, estimate.low, estimate.high, color=colour, alpha=0.12, linewidth=0)


def _dots(panels: Sequence[Axes], row: int, results: Sequence[Result], colour: str) -> None:
    score, first, solved = panels
    if scores := [result.score for result in results if result.score is not None]:
        estimate = interquartile_mean(scores)
        score.barh(row, estimate.high - estimate.low, 0.6, estimate.low, color=colour, alpha=0.3)
        score.plot(scores, [row] * len(scores), ".", color=colour)
        score.plot(estimate.value, row, "k|", markersize=12)
        score.use_sticky_edges = False
    for result in results:
        step = result.summary["first_reward_step"]
        first.plot(step or result.summary["steps"], row, "." if step else "x", color=colour)
    solved.barh(row, np.mean([result.solved for result in results]), 0.6, color=colour)


_SUMMARY = ("steps", "seconds", "episodes", "first_reward_step")


def write_csv(envs: Mapping[str, Mapping[str, Group]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "env",
                "variant",
                "agent",
                "bonus",
                "seed",
                "score",
                "solved",
                "eval_score",
                "coverage",
                *_SUMMARY,
            ]
        )
        for env, groups in envs.items():
            for variant, group in groups.items():
                for result in sorted(group.results, key=lambda result: result.config.seed):
                    config, curves = result.config, (result.curves.get("eval/return"), result.coverage)
                    writer.writerow(
                        [
                            *map(_text, (env, variant, config.agent, config.bonus)),
                            config.seed,
                            result.score,
                            None if result.solved_at is None else int(result.solved),
                            *(None if curve is None else curve[-1, 1] for curve in curves),
                            *(result.summary[key] for key in _SUMMARY),
                        ]
                    )


def _text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
