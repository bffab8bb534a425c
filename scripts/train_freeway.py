"""PPO with a CTS bonus on Freeway. Watch it with: tensorboard --logdir runs"""

import sys

import explore_envs
from explore_agents import PPO

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000

env = explore_envs.make_atari("ALE/Freeway-v5", num_envs=16)
agent = PPO(env, bonus="cts", seed=0, log_dir="runs/freeway-script")
agent.learn(steps)
agent.save("runs/freeway-script/agent.pt")
print(f"Mean score after {agent.steps:,} steps: {agent.episode_return}")
