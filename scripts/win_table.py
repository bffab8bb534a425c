"""Which bonuses, with default options, let PPO solve sparse tasks that it otherwise cannot.

python scripts/win_table.py [--tasks "Deep Sea 14"] [--bonuses count rnd] [--seeds 100 101]

A seed passes once its mean true return over 100 episodes reaches the task's mark. A bonus wins if at
least 4 of 5 seeds pass, against at most 1 with no bonus and with a constant bonus of the same mean.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import gymnasium
import numpy as np
import torch

import explore
import explore_envs  # noqa: F401
from explore_agents import PPO


class Task(NamedTuple):
    env: str
    options: dict
    steps: int
    mark: float


TASKS = {
    "Deep Sea 14": Task("explore/DeepSea-v0", {"size": 14, "pixels": True}, 100_000, 0.5),
    "MountainCar": Task("explore/SparseMountainCar-v0", {}, 150_000, 0.5),
    "Continuous MountainCar": Task("explore/SparseMountainCarContinuous-v0", {}, 150_000, 0.5),
}
BONUSES = ["count", "simhash", "cts", "pixelcnn", "icm", "rnd", "vime"]


class Constant(explore.Bonus):
    def reward(self, batch):
        return np.ones(len(batch))


def trial(task: Task, bonus, beta: float | None, seed: int, **settings) -> tuple[int | None, float]:
    """The steps taken to reach the mark, or None, and the mean bonus paid until then."""
    torch.set_num_threads(1)
    env = gymnasium.make_vec(task.env, 16, vectorization_mode="sync", **task.options)
    paid, passed = [], []

    def at_mark(agent: PPO) -> bool:
        paid.append(agent.curves.latest.get("bonus/scaled", 0.0))
        if agent.collector.scores.episodes >= 100 and agent.episode_return >= task.mark:
            passed.append(agent.steps)
        return bool(passed)

    PPO(env, bonus, beta, seed, "cpu", **settings).learn(task.steps, at_mark)
    return passed[0] if passed else None, statistics.mean(paid)


def describe(steps: list[int | None]) -> str:
    each = ", ".join("-" if count is None else f"{count / 1000:.0f}k" for count in steps)
    return f"{passes(steps)} of {len(steps)} ({each})"


def passes(steps: list[int | None]) -> int:
    return sum(count is not None for count in steps)


def print_rows(name: str, bonuses: list[str], seeds: list[int], pool: ProcessPoolExecutor) -> None:
    task = TASKS[name]

    def run(bonus, beta=None):
        trials = [pool.submit(trial, task, bonus, beta, seed) for seed in seeds]
        steps, paid = zip(*(future.result() for future in trials), strict=True)
        return list(steps), statistics.mean(paid)

    plain, _ = run(None)
    print(f"| {name} | none | {describe(plain)} | | | |", flush=True)
    for bonus in bonuses:
        try:
            steps, paid = run(bonus)
        except explore.InputError:
            print(f"| {name} | {bonus} | refuses the space | | | |", flush=True)
            continue
        # A bonus that misses cannot win, so its control is not run.
        constant = run(Constant, paid)[0] if passes(steps) >= 0.8 * len(seeds) else None
        wins = constant is not None and max(passes(plain), passes(constant)) <= 0.2 * len(seeds)
        control = "" if constant is None else describe(constant)
        verdict = "**yes**" if wins else "no"
        print(f"| {name} | {bonus} | {describe(steps)} | {paid:.2g} | {control} | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--bonuses", nargs="+", default=BONUSES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    arguments = parser.parse_args()
    print("| Task | Bonus | Seeds that pass (steps taken) | Mean paid | With that as a constant | Wins |")
    print("|---|---|---|--:|---|---|")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in arguments.tasks:
            print_rows(name, arguments.bonuses, list(arguments.seeds), pool)


if __name__ == "__main__":
    main()
