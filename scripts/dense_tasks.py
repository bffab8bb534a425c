"""On tasks with dense rewards: our agents against Stable-Baselines3's, and what bonus="auto" costs them.

Every agent has its default settings. Needs `pip install stable-baselines3 box2d pygame-ce mujoco imageio minatar`.
Each score is kept in a file, so the script can be stopped, or run for some agents at a time.
"""

import argparse
from pathlib import Path

import gymnasium
import minatar.gym
import numpy as np
import stable_baselines3
import torch

from explore_agents import DQN, PPO

STEPS = {
    "CartPole-v1": 50_000,
    "Acrobot-v1": 60_000,
    "LunarLander-v3": 100_000,
    "MinAtar/Breakout-v1": 100_000,
    "Pendulum-v1": 100_000,
    "Hopper-v5": 100_000,
    "MinAtar/Seaquest-v1": 200_000,
}
AGENTS = ("random", "sb3-ppo", "ppo", "ppo-auto", "sb3-dqn", "dqn")
SEEDS = (100, 101, 102)


def applies(agent, task):
    if task == "MinAtar/Seaquest-v1":
        return agent in ("random", "ppo", "ppo-auto")
    return "dqn" not in agent or task not in ("Pendulum-v1", "Hopper-v5")


def score(agent, task, seed):
    """The mean return of the last 100 training episodes."""
    if agent == "random":
        env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(task))
        env.reset(seed=seed)
        env.action_space.seed(seed)
        while env.episode_count < 100:
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
        return np.mean(env.return_queue)
    if agent.startswith("sb3"):
        cls = stable_baselines3.PPO if agent == "sb3-ppo" else stable_baselines3.DQN
        model = cls("MlpPolicy", gymnasium.make(task), seed=seed, device="cpu").learn(STEPS[task])
        return np.mean([episode["r"] for episode in model.ep_info_buffer])
    cls = DQN if agent == "dqn" else PPO
    envs = gymnasium.make_vec(task, cls.default_envs, "sync", {"autoreset_mode": "SameStep"})
    return cls(envs, "auto" if agent == "ppo-auto" else None, seed=seed).learn(STEPS[task]).episode_return


def kept_score(agent, task, seed, folder):
    path = folder / f"{task.replace('/', '-')}-{agent}-{seed}.txt"
    if not path.exists():
        path.write_text(str(float(score(agent, task, seed))), "utf-8")
    return float(path.read_text("utf-8"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--out", type=Path, default=Path("runs/dense-tasks"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    minatar.gym.register_envs()
    print("| Task | Steps |", " | ".join(args.agents), "|\n|---|--:|" + "---|" * len(args.agents))
    for task, steps in STEPS.items():
        cells = [
            "; ".join(
                f"{kept_score(agent, task, seed, args.out):.4g}" for seed in SEEDS if applies(agent, task)
            )
            for agent in args.agents
        ]
        print(f"| {task} | {steps:,} |", " | ".join(cells), "|", flush=True)
