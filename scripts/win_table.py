"""Which bonuses of a finished sweep win: they solve a task that PPO cannot, and not by rewarding mere survival.

explore sweep papers
python scripts/win_table.py runs/papers

A bonus wins if two thirds of the seeds solve the task, against at most one third with no bonus and with a constant:
the power of ten nearest to its mean. The constants' runs are made here, beside the sweep, where a bonus could win.
"""

import argparse
import math
import statistics
from pathlib import Path

import numpy as np

import explore
from explore_agents import sweep
from explore_agents.runs.report_data import Group, gather


class Constant(explore.Bonus):
    def reward(self, batch):
        return np.ones(len(batch))


def share(group: Group) -> float:
    return statistics.mean(result.solved for result in group.results)


def describe(group: Group) -> str:
    results = sorted(group.results, key=lambda result: result.config.seed)
    each = ", ".join(f"{result.summary['steps'] / 1000:.0f}" if result.solved else "-" for result in results)
    solved = sum(result.solved for result in results)
    return f"{solved} of {len(results)}" + (f" ({each})" if solved else "")


def mean_intrinsic_reward(group: Group) -> float:
    return float(f"{np.mean([result.curves['bonus/scaled'][:, 1].mean() for result in group.results]):.2g}")


def with_a_constant(group: Group, controls: Path) -> Group:
    config = group.results[0].config
    task = config.model_dump(
        include={"env", "env_options", "num_envs", "agent", "agent_options", "steps", "stop_at_return"}
    )
    beta = 10.0 ** round(math.log10(mean_intrinsic_reward(group)))
    constant, out = {"constant": {"bonus": "win_table:Constant", "beta": beta}}, controls / f"{beta:g}"
    seeds = [result.config.seed for result in group.results]
    sweep(envs={"task": task}, bonuses=constant, seeds=seeds, out=out)
    return gather([out], None)["task"]["constant"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    folder = parser.parse_args().sweep.resolve()
    controls = folder.with_name(f"{folder.name}-controls")
    print(
        "| Task | Bonus | Seeds that solve (thousand steps) | Mean intrinsic reward "
        "| Seeds that solve with the constant | Wins |"
    )
    print("|---|---|---|--:|---|---|")
    for task, groups in gather([folder], None).items():
        hard = share(groups["none"]) <= 1 / 3
        for bonus, group in groups.items():
            cells = ["", "", ""] if bonus == "none" else [f"{mean_intrinsic_reward(group):g}", "", "no"]
            if bonus != "none" and hard and share(group) >= 2 / 3:
                control = with_a_constant(group, controls / task)
                cells[1:] = describe(control), "**yes**" if share(control) <= 1 / 3 else "no"
            print("|", " | ".join([task, bonus, describe(group), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
