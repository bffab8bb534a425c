"""Where PPO spends its time in four rooms when it learns from a bonus alone.

Empowerment should lead it to the cells with the most futures (Mohamed and Rezende 2015). Each figure is the exact
empowerment over 3 steps, in nats, averaged over the states that a trained policy visits.
"""

import argparse

import gymnasium
import numpy as np
import torch

import explore
from explore_agents import PPO
from explore_envs.rooms import Rooms

ROOMS = Rooms()
EXACT = np.zeros(ROOMS.walls.shape)
EXACT[tuple(ROOMS.cells.T)] = explore.exact_empowerment(ROOMS.transitions, 3)


def mean_empowerment(bonus, seed, steps):
    envs = gymnasium.make_vec("explore/Rooms-v0", PPO.default_envs)
    agent = PPO(envs, bonus, seed=seed, extrinsic_coef=0).learn(steps)
    obs, visited = envs.reset(seed=seed + 1000)[0], []
    for _ in range(500):
        obs, *_ = envs.step(agent.predict(obs, deterministic=False))
        visited.append(EXACT[tuple(obs.T)])
    return np.mean(visited)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bonuses", nargs="+", default=["none", "count", "empowerment"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102, 103, 104])
    parser.add_argument("--steps", type=int, default=40_000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(f"Cells range from {EXACT[~ROOMS.walls].min():.2f} to {EXACT.max():.2f} nats.\n")
    print("| Bonus | Empowerment of visited states |\n|---|---|")
    for bonus in args.bonuses:
        each = [f"{mean_empowerment(bonus, seed, args.steps):.2f}" for seed in args.seeds]
        print(f"| {bonus} | {', '.join(each)} |", flush=True)
