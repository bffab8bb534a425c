"""PPO with an RND bonus on Montezuma's Revenge, with the discounts of Burda et al. 2019.

Published runs first score after tens of millions of steps, so this one is for a GPU.
"""

import sys

import explore_envs
from explore_agents import PPO

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000_000

env = explore_envs.make_atari("ALE/MontezumaRevenge-v5", num_envs=32, max_episode_frames=18_000)
agent = PPO(
    env,
    bonus="rnd",
    beta=0.5,
    gamma=0.999,
    bonus_gamma=0.99,
    episodic_bonus=False,
    entropy_weight=0.001,
    rollout_steps=128,
    log_dir="runs/montezuma-script",
)
agent.learn(steps)
agent.save("runs/montezuma-script/agent.pt")
print(f"Mean score after {agent.steps:,} steps: {agent.episode_return}")
