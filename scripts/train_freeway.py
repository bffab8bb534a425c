"""Train on Freeway, on a GPU if there is one. The defaults are a run of `explore sweep atari`.

Watch it with: tensorboard --logdir runs
"""

import argparse

import explore_agents

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("--bonus", default="cts", help="any name in `explore list`, or none")
parser.add_argument("--agent", default="dqn", help="ppo, dqn or dqn-sil")
parser.add_argument("--steps", type=int, default=150_000, help="agent steps over all envs")
parser.add_argument("--seed", type=int, default=100, help="the table has 100 to 102")
parser.add_argument("--threads", type=int, default=1, help="more are faster, and round differently")
arguments = parser.parse_args()

summary = explore_agents.train(
    env="ALE/Freeway-v5",
    agent_options={"network": "small"},
    eval_every=1_000_000,
    **vars(arguments),
)
print(
    f"Mean training score: {summary['episode_return']}. The curves, eval/return too, are in {summary['out']}"
)
