"""Many runs compared: report.md with its tables and pictures, and runs.csv."""

import csv
import math
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, number
from explore_agents.runs.files import user_path
from explore_agents.runs.plots import line_style, save_figure
from explore_agents.runs.report_data import (
    Group,
    Result,
    gather,
    interquartile_mean,
    on_grid,
    probability_of_improvement,
)
from explore_agents.runs.terminal import score_text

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
        sections += [f"## {escaped(env)}", _remarks(groups), _table(groups), *_comparison(groups)]
        said = (each for group in groups.values() for result in group.results for each in result.warnings)
        sections += [f"**Warning:** {escaped(warning)}" for warning in dict.fromkeys(said)]
        if any(group.results for group in groups.values()):
            with matplotlib.rc_context({"text.parse_math": False}):  # names are text, dollars and all
                save_figure(_picture(env, groups), folder / f"env-{index}.png")
            sections.append(f"![{escaped(env)}](env-{index}.png)")
    (folder / "report.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    _write_csv(envs, folder / "runs.csv")
    return folder / "report.md"


def _remarks(groups: Mapping[str, Group]) -> str:
    marks = {result.solved_at for group in groups.values() for result in group.results}
    left_out = sum(len(group.left_out) for group in groups.values())
    scores = " or ".join(score_text(mark) for mark in sorted(mark for mark in marks if mark is not None))
    remarks = f"Solved at a score of {scores}." if scores else "No score is set to count as solved."
    if left_out:
        remarks += f" Runs that failed or have not finished, and are left out: {left_out}."
    return remarks


_COLUMNS = ("Bonus", "Seeds", "Solved", "Score [95%]", "Each seed", "Steps", "First reward", "Coverage")


def _table(groups: Mapping[str, Group]) -> str:
    return _markdown(_COLUMNS, [[escaped(name), *_cells(group.by_seed())] for name, group in groups.items()])


def _comparison(groups: Mapping[str, Group]) -> list[str]:
    """A table of the chance that a run of each row beats one of each column, if two variants have scores."""
    scores = {escaped(name): group.final_scores for name, group in groups.items() if group.final_scores}

    def cell(row: str, column: str) -> str:
        chance, low, high = probability_of_improvement(scores[row], scores[column])
        several = min(len(scores[row]), len(scores[column])) > 1
        return f"{chance:.0%} [{low:.0%}, {high:.0%}]" if several else f"{chance:.0%}"

    rows = [[row, *("" if row == column else cell(row, column) for column in scores)] for row in scores]
    return [_markdown(["Chance that this beats", *scores], rows)] if len(scores) > 1 else []


def _markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, rule, *rows])


def escaped(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def _cells(group: Group) -> list[str]:
    results = group.results
    seeds = f"{len(results)} of {len(results) + len(group.left_out)}" if group.left_out else f"{len(results)}"
    if not results:
        return [seeds, *[""] * (len(_COLUMNS) - 2)]
    coverage = [result.coverage[-1, 1] for result in results if result.coverage is not None]
    return [
        seeds,
        "" if results[0].solved_at is None else f"{sum(result.solved for result in results)}",
        _score(group.final_scores),
        ", ".join("-" if result.score is None else _number(result.score) for result in results),
        _median_steps([result.summary["steps"] for result in results]),
        _median_steps([result.summary["first_reward_step"] or math.inf for result in results]),
        f"{interquartile_mean(coverage).value:,.0f}" if coverage else "",
    ]


def _score(scores: Sequence[float]) -> str:
    if not scores:
        return "no score"
    value, low, high = (_number(float(part)) for part in interquartile_mean(scores))
    return value if len(scores) == 1 else f"{value} [{low}, {high}]"


def _median_steps(steps: Sequence[float]) -> str:
    median = statistics.median(steps)
    return "never" if math.isinf(median) else f"{median:,.0f}"


def _number(value: float) -> str:
    if 0 < abs(value) < 0.005:
        return f"{value:.2g}"
    return f"{value:z,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


_POINTS = 60


def _picture(env: str, groups: Mapping[str, Group]) -> Figure:
    variants = {name: group for name, group in groups.items() if group.results}
    results = [result for group in variants.values() for result in group.results]
    heights = (3.4, 0.9 + 0.25 * len(variants))
    figure = Figure((11, sum(heights)), layout="constrained")
    figure.suptitle(env, fontweight="bold")
    above, below = figure.subfigures(2, height_ratios=heights)  # type: ignore[misc]
    has_coverage = any(result.coverage is not None for result in results)
    curves = above.subplots(1, 2 if has_coverage else 1, squeeze=False)[0]
    score, first, solved = below.subplots(1, 3, sharey=True)
    last = max(result.summary["steps"] for result in results)
    grid = np.linspace(0, last, _POINTS + 1)[1:]
    lines = []
    for row, group in enumerate(variants.values()):
        style = line_style(row)
        _band(curves[0], grid, [result.scores for result in group.results], style)
        _band(curves[-1], grid, [result.coverage for result in group.results], style)
        lines += curves[0].plot([], [], **style)
        _dots((score, first, solved), row, group, style["color"])
    above.legend(lines, variants, loc="outside right center", frameon=False)
    for axes, title in zip(curves, ("True score", "Coverage"), strict=False):
        axes.set(title=title, xlabel="steps", xlim=(0, last))
    score.set(title="Final score", yticks=range(len(variants)), yticklabels=list(variants))
    score.set_ylim(len(variants) - 0.5, -0.5)
    first.set(title="Steps to first reward (× never)", xlim=(-0.03 * last, 1.03 * last))
    solved.set(title="Seeds that solve", xlim=(0, 1))
    solved.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in (*curves, first):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in (*curves, score, first, solved):
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure


def _band(axes: Axes, grid: NumpyArray, curves: Sequence[NumpyArray | None], style: dict[str, Any]) -> None:
    if runs := [on_grid(curve, grid) for curve in curves if curve is not None]:
        estimate = interquartile_mean(runs)
        axes.plot(grid, estimate.value, **style)
        axes.fill_between(grid, estimate.low, estimate.high, color=style["color"], alpha=0.12, linewidth=0)


def _dots(panels: Sequence[Axes], row: int, group: Group, colour: str) -> None:
    score, first, solved = panels
    if scores := group.final_scores:
        estimate = interquartile_mean(scores)
        score.barh(row, estimate.high - estimate.low, 0.6, estimate.low, color=colour, alpha=0.3)
        score.plot(scores, [row] * len(scores), ".", color=colour)
        score.plot(estimate.value, row, "k|", markersize=12)
        score.use_sticky_edges = False
    for result in group.results:
        step = result.summary["first_reward_step"]
        first.plot(step or result.summary["steps"], row, "." if step else "x", color=colour)
    solved.barh(row, np.mean([result.solved for result in group.results]), 0.6, color=colour)


def _write_csv(envs: Mapping[str, Mapping[str, Group]], path: Path) -> None:
    rows = [
        {"env": _text(env), "variant": _text(variant), **_csv_fields(result)}
        for env, groups in envs.items()
        for variant, group in groups.items()
        for result in group.by_seed().results
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _csv_fields(result: Result) -> dict[str, Any]:
    evaluations = result.curves.get("eval/return")
    return {
        "agent": _text(result.config.agent),
        "bonus": _text(result.config.bonus),
        "seed": result.config.seed,
        "score": result.score,
        "solved": None if result.solved_at is None else int(result.solved),
        "eval_score": None if evaluations is None else evaluations[-1, 1],
        "coverage": None if result.coverage is None else result.coverage[-1, 1],
        **{key: result.summary[key] for key in ("steps", "seconds", "episodes", "first_reward_step")},
    }


def _text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
