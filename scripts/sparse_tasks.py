"""On tasks with sparse rewards: the thousands of steps that default PPO needs with bonus="auto", and with others.

A seed solves a task when its last 100 episodes average the task's mark. Needs `pip install minigrid`.
Each result is kept in a file, so the script can be stopped, or run for some bonuses at a time.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import gymnasium
import torch

from explore_agents import PPO
from explore_envs import variants

SEEDS = (100, 101, 102, 103, 104)


class Task(NamedTuple):
    env: str
    options: dict
    steps: int
    controls: tuple[str, ...] = ("none",)
    mark: float = 0.5
    reward_scale: float = 1.0


SEA = Task("explore/DeepSea-v0", {"size": 14, "pixels": True}, 100_000)
CAR = Task("explore/SparseMountainCar-v0", {}, 150_000)
TV = Task("explore/NoisyTV-v0", {}, 100_000, ("none", "count"))
TASKS = {
    "Deep Sea 14": SEA,
    "MountainCar": CAR,
    "Continuous MountainCar": CAR._replace(env="explore/SparseMountainCarContinuous-v0"),
    "Noisy TV": TV,
    "Noisy TV, always on": TV._replace(options={"always_on": True}),
    "Noisy TV in pixels": TV._replace(options={"pixels": True}),
    "Noisy TV in pixels, always on": TV._replace(options={"pixels": True, "always_on": True}),
    "DoorKey-8x8": Task("minigrid:MiniGrid-DoorKey-8x8-v0", {}, 200_000),
    "Swing-up": Task("explore/SparseCartPoleSwingup-v0", {}, 500_000, mark=100),
    **{
        f"{name}, rewards × {scale}": task._replace(reward_scale=scale, controls=())
        for name, task in (("Deep Sea 14", SEA), ("MountainCar", CAR))
        for scale in (0.01, 100)
    },
}


def steps_to_solve(task, bonus, seed):
    """In thousands; a dash if the seed does not solve the task."""

    def make():
        return variants.make(task.env, reward_scale=task.reward_scale, **task.options)

    def solved(agent):
        return (
            agent.collector.scores.episodes >= 100 and agent.episode_return >= task.reward_scale * task.mark
        )

    envs = gymnasium.vector.SyncVectorEnv([make] * PPO.default_envs, autoreset_mode="SameStep")
    agent = PPO(envs, bonus, seed=seed).learn(task.steps, solved)
    return f"{agent.steps / 1000:.0f}" if solved(agent) else "-"


def cell(name, bonus, folder):
    if bonus not in ("auto", *TASKS[name].controls):
        return ""
    paths = {seed: folder / f"{name}-{bonus}-{seed}.txt" for seed in SEEDS}
    for seed, path in paths.items():
        if not path.exists():
            path.write_text(steps_to_solve(TASKS[name], bonus, seed), "utf-8")
    each = [path.read_text("utf-8") for path in paths.values()]
    solved = len(each) - each.count("-")
    return f"{solved} of {len(each)}" + (f" ({', '.join(each)})" if solved else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bonuses", nargs="+", default=["auto", "none", "count"])
    parser.add_argument("--out", type=Path, default=Path("runs/sparse-tasks"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    print("| Task | Budget |", " | ".join(args.bonuses), "|\n|---|--:|" + "---|" * len(args.bonuses))
    for name, task in TASKS.items():
        cells = [cell(name, bonus, args.out) for bonus in args.bonuses]
        print(f"| {name} | {task.steps:,} |", " | ".join(cells), "|", flush=True)
