"""One env's results as Markdown tables."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence

from explore_agents.runs.reports.gathering import Group, Result
from explore_agents.runs.reports.statistics import interquartile_mean, probability_of_improvement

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
