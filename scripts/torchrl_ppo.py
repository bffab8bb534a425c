"""TorchRL's PPO with a bonus: wrap the env before TorchRL does. Needs `pip install torchrl`.

python scripts/torchrl_ppo.py --bonus count
python scripts/torchrl_ppo.py --bonus none
"""

import argparse

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import DtypeObservation, FlattenObservation
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper, default_info_dict_reader
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import explore

ROLLOUT, EPOCHS, MINIBATCH = 256, 4, 64


def train(env_id, bonus, total_steps, seed):
    """Returns the extrinsic reward of each rollout."""
    torch.manual_seed(seed)
    env = DtypeObservation(FlattenObservation(gymnasium.make(env_id)), np.float32)
    inputs, actions, reward_key = env.observation_space.shape[0], int(env.action_space.n), "reward"
    if bonus == "none":
        env = GymWrapper(env, categorical_action_encoding=True)
    else:
        env = explore.wrap(env, bonus, seed=seed, log_dir=f"runs/torchrl-{bonus}")
        env, reward_key = GymWrapper(env, categorical_action_encoding=True), "extrinsic_reward"
        env.set_info_dict_reader(default_info_dict_reader([reward_key]))  # "reward" now includes the bonus
    env.set_seed(seed)

    logits = TensorDictModule(MLP(inputs, actions, num_cells=[64, 64]), ["observation"], ["logits"])
    actor = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    critic = ValueOperator(MLP(inputs, 1, num_cells=[64, 64]))
    advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
    losses = ClipPPOLoss(actor, critic)
    optimiser, earned = torch.optim.Adam(losses.parameters(), 1e-3), []

    for _ in range(-(-total_steps // ROLLOUT)):
        with torch.no_grad():
            rollout = advantages(env.rollout(ROLLOUT, actor, break_when_any_done=False))
        earned.append(rollout["next", reward_key].sum().item())
        for _ in range(EPOCHS):
            for rows in torch.randperm(ROLLOUT).split(MINIBATCH):
                terms = losses(rollout[rows])
                optimiser.zero_grad()
                (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
                optimiser.step()
    env.close()
    return earned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", default="explore_envs:explore/DeepSea-v0")
    parser.add_argument("--bonus", default="count")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    earned = train(args.env, args.bonus, args.steps, args.seed)
    print(f"Extrinsic reward in the last {ROLLOUT} steps: {earned[-1]:.2f}")
