"""Redraws Figure 1 of Bellemare et al. 2016: pseudo-counts of two places in Freeway.

python scripts/freeway_pseudo_counts.py [--period 12000] [--out freeway_pseudo_counts.png]

A scripted player waits at the start, then crosses for as long, twice over. CTS sees only pixels.
"""

import argparse
import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import explore
import explore_envs
from explore_envs import freeway

GAME, CHUNK = "ALE/Freeway-v5", 250
PLAN = [freeway.WAIT, freeway.UP] * 2
PLACES = {"start": freeway.at_start, "far_side": freeway.on_far_side}


def play(period: int) -> tuple[np.ndarray, np.ndarray]:
    """Each place's pseudo-count and true visits, after every `CHUNK` steps: [chunks + 1, 2] each."""
    game, probes = explore_envs.AtariGame(GAME), explore_envs.probes(GAME, count=32)
    bonus = explore.CTS(game.observation_space, game.action_space)
    obs, _ = game.reset(seed=1)
    pseudo_counts, visits = [[0.0, 0.0]], [[0, 0]]
    for action in np.repeat(PLAN, period // CHUNK):
        before, after, places = [], [], []
        for _ in range(CHUNK):
            before.append(obs)
            obs, _, done, _, info = game.step(action)
            after.append(obs)
            places.append([is_there(info["ram"]) for is_there in PLACES.values()])
            obs = game.reset()[0] if done else obs
        bonus.observe(
            explore.Transitions(
                np.array(before)[:, None], np.full((CHUNK, 1), action), np.array(after)[:, None]
            )
        )
        pseudo_counts.append([np.median(bonus.pseudo_count(probes[place])) for place in PLACES])
        visits.append(np.sum(places, axis=0))
    return np.array(pseudo_counts), np.cumsum(visits, axis=0)


def draw(pseudo_counts: np.ndarray, visits: np.ndarray, period: int, path: str) -> None:
    figure = Figure((10, 3.6), layout="constrained")
    steps = CHUNK * np.arange(len(visits))
    for axes, title, column in zip(
        figure.subplots(1, 2), ("The start", "The far side"), range(2), strict=True
    ):
        for first in period * np.flatnonzero(np.equal(PLAN, freeway.UP)):
            crossing = axes.axvspan(first, first + period, color="#e8f0e0", label="crossing")
        [pseudo] = axes.plot(steps, pseudo_counts[:, column], color="C0", label="pseudo-count, from pixels")
        axes.set(title=title, xlabel="steps", ylabel="pseudo-count", xlim=(0, steps[-1]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        right = axes.twinx()
        [true] = right.plot(steps, visits[:, column], "--", color="0.35", label="true visits, from RAM")
        right.set_ylabel("true visits")
    figure.legend(handles=[pseudo, true, crossing], loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--period", type=int, default=12_000, help=f"steps; a multiple of {CHUNK}")
    parser.add_argument("--out", default="freeway_pseudo_counts.png")
    arguments = parser.parse_args()
    pseudo_counts, visits = play(arguments.period)
    draw(pseudo_counts, visits, arguments.period, arguments.out)
    start, far_side = pseudo_counts[:: arguments.period // CHUNK].T
    crossing_gain, waiting_gain = np.diff(far_side)[1:3]
    print(f"Before the first crossing: start {start[1]:.3g}, far side {far_side[1]:.3g}.")
    print(f"The far side gains {crossing_gain:.3g} while crossing, and {waiting_gain:.3g} in the wait after.")
    if not (far_side[1] < 0.05 * start[1] and crossing_gain > waiting_gain):
        sys.exit("The pseudo-counts do not behave as the paper's do.")


if __name__ == "__main__":
    main()
