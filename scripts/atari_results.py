"""The tables of `explore sweep atari`, and a figure of each bonus beside coverage, from the runs' own files.

python scripts/atari_results.py runs/atari
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from explore_agents.runs.plots import save_figure
from explore_agents.runs.report_data import gather

CURVES = {"Rooms": "coverage/rooms", "Distinct observations": "coverage/observations"}
DRAWN = "Montezuma PPO"


def cells(result, on_montezuma):
    first = result.summary["first_reward_step"]
    tags = [*(CURVES.values() if on_montezuma else ()), "episode/return_last_100", "eval/return"]
    last = [result.curves[tag][-1, 1] for tag in tags]
    return [
        "never" if first is None else f"{first:,}",
        *(f"{value:,.{int(0 < value < 100 and value % 1 > 0)}f}" for value in last),
    ]


def print_table(env, groups):
    on_montezuma = env.startswith("Montezuma")
    columns = ["First reward", *(CURVES if on_montezuma else ()), "Training score", "Evaluated score"]
    print(f"\n{env}\n\n| Bonus | Seeds | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    for bonus, group in groups.items():
        if results := sorted(group.results, key=lambda result: result.config.seed):
            rows = [[str(result.config.seed), *cells(result, on_montezuma)] for result in results]
            print(f"| `{bonus}` | {' | '.join(map('; '.join, zip(*rows, strict=True)))} |")


def draw(axes, results, tag, colour):
    for result in results:
        points = result.curves[tag]
        parts = np.array_split(points, min(len(points), 100))
        axes.plot(*np.transpose([part.mean(axis=0) for part in parts]), color=colour)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def figure_of(groups):
    control = groups["none"].results
    bonuses = {name: group.results for name, group in groups.items() if name != "none" and group.results}
    figure = Figure((9, 1.7 * len(bonuses)), layout="constrained")
    rows = figure.subplots(len(bonuses), 2, sharex=True, squeeze=False)
    for (left, right), (name, results) in zip(rows, bonuses.items(), strict=True):
        tag = "pseudo_count/mean" if "pseudo_count/mean" in results[0].curves else "bonus/raw"
        draw(left, results, tag, "C0")
        draw(right, control, "coverage/observations", "grey")
        draw(right, results, "coverage/observations", "C0")
        left.set(title=f"{name}: {tag}", yscale="log")
        right.set(title="coverage/observations, with no bonus in grey")
    figure.supxlabel("Steps of PPO on Montezuma's Revenge, with a line for each seed")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("atari.png"))
    arguments = parser.parse_args()
    envs = gather(arguments.folders, None)
    for env, groups in envs.items():
        print_table(env, groups)
    if (drawn := envs.get(DRAWN, {})).keys() > {"none"}:
        save_figure(figure_of(drawn), arguments.out)
