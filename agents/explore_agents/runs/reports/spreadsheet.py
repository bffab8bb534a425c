"""runs.csv: a row for each finished run."""

import csv
from collections.abc import Mapping
from pathlib import Path

from explore_agents.runs.reports.gathering import Group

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
