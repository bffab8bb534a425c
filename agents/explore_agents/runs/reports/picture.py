"""One env's results as a picture: two panels of curves, and three of figures by variant."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from explore.core.arrays import NumpyArray
from explore_agents.runs.reports.gathering import Group, Result
from explore_agents.runs.reports.statistics import interquartile_mean, on_grid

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
