"""Stable-Baselines3's SAC in Gymnasium-Robotics' large PointMaze, with a bonus and without.

The ball starts in one corner, and the only reward is at the goal in the opposite one. Needs
`pip install stable-baselines3 gymnasium-robotics`.
"""

import argparse
import copy

import gymnasium
import gymnasium_robotics
import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium_robotics.envs.maze.maps import GOAL, LARGE_MAZE, RESET
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import explore

gymnasium.register_envs(gymnasium_robotics)


class CountCells(gymnasium.Wrapper):
    """Records the maze's cells that the ball has been in, and its visits to the goal."""

    def __init__(self, env):
        super().__init__(env)
        self.cells, self.goals = set(), 0

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.cells.add(tuple(self.unwrapped.maze.cell_xy_to_rowcol(obs["achieved_goal"])))
        self.goals += reward > 0
        return obs, reward, *rest


def make_maze():
    maze = copy.deepcopy(LARGE_MAZE)
    maze[1][1], maze[7][9] = RESET, GOAL
    env = CountCells(gymnasium.make("PointMaze_Large-v3", maze_map=maze, continuing_task=False))
    # SB3's n-step returns need a plain array. The goal is fixed, so position and velocity are enough.
    space = env.observation_space["observation"]
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs["observation"], space)


def position(obs):
    """In squares of half a cell."""
    return np.floor(2 * obs[:, :2]).astype(int)


def run(bonus, seed, steps):
    envs = make_vec_env(make_maze, n_envs=8, seed=seed)
    model = sb3.SAC(
        "MlpPolicy",
        envs,
        n_steps=8,
        learning_rate=1e-3,
        learning_starts=4000,
        batch_size=128,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
    )
    if bonus != "none":
        explore.sb3.attach(model, bonus, key=position, batched=True, rescore_bonus=True, seed=seed)
    model.learn(steps)
    cells = set().union(*envs.env_method("get_wrapper_attr", "cells"))
    score, _ = evaluate_policy(model, make_vec_env(make_maze, n_envs=10, seed=seed + 1000), 20)
    return len(cells), np.sum(envs.env_method("get_wrapper_attr", "goals")), score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bonuses", nargs="+", choices=["count", "none"], default=["count", "none"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--steps", type=int, default=200_000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print("| Bonus | Seed | Cells visited | Goals in training | Success rate |\n|---|--:|--:|--:|--:|")
    for bonus in args.bonuses:
        for seed in args.seeds:
            print(
                "| {} | {} | {} | {} | {:.2f} |".format(bonus, seed, *run(bonus, seed, args.steps)),
                flush=True,
            )
