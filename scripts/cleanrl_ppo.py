"""A single-file PPO in the style of CleanRL. The lines marked `# explore` give it any bonus.

python scripts/cleanrl_ppo.py --bonus count
python scripts/cleanrl_ppo.py --bonus none
"""

import argparse

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import explore  # explore

ENVS, ROLLOUT, EPOCHS, MINIBATCH = 16, 64, 4, 256
GAMMA, GAE_LAMBDA, CLIP, ENTROPY_WEIGHT, LEARNING_RATE = 0.99, 0.95, 0.2, 0.01, 1e-3


def mlp(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def train(env_id, bonus_name, total_steps, seed):
    """Returns the score of every episode."""
    torch.manual_seed(seed)
    envs = gymnasium.make_vec(env_id, ENVS, "sync", wrappers=[gymnasium.wrappers.FlattenObservation])
    spaces = envs.single_observation_space, envs.single_action_space
    actor, critic = mlp(spaces[0].shape[0], spaces[1].n), mlp(spaces[0].shape[0], 1)
    weights = [*actor.parameters(), *critic.parameters()]
    optimiser = torch.optim.Adam(weights, LEARNING_RATE, eps=1e-5)

    obs, _ = envs.reset(seed=seed)
    decoder = explore.StepDecoder.for_env(envs)  # explore
    decoder.reset(obs)  # explore
    bonus = None if bonus_name == "none" else explore.make_bonus(bonus_name, *spaces, seed=seed)  # explore
    intrinsic = bonus and explore.IntrinsicReward(bonus, log_dir=f"runs/cleanrl-{bonus_name}")  # explore
    done, score, scores = np.zeros(ENVS, bool), np.zeros(ENVS), []

    for _ in range(-(-total_steps // (ENVS * ROLLOUT))):
        rollout = []
        for _ in range(ROLLOUT):
            with torch.no_grad():
                action = Categorical(logits=actor(torch.tensor(obs).float())).sample().numpy()
            next_obs, reward, terminated, truncated, _ = outcome = envs.step(action)
            score += reward
            if intrinsic:  # explore
                reward = reward + intrinsic.observe(decoder.decode(action, *outcome))[0]  # explore
            # The step after an episode's end is spent on the reset, and is not learned from.
            rollout.append((obs, action, reward, next_obs, terminated, terminated | truncated, ~done))
            obs, done = next_obs, terminated | truncated
            scores += score[done].tolist()
            score[done] = 0

        states, actions, rewards, successors, terminals, dones, valid = (
            torch.tensor(np.stack(column)) for column in zip(*rollout, strict=True)
        )
        states, successors = states.float(), successors.float()
        with torch.no_grad():
            old_log_probs, values = (
                Categorical(logits=actor(states)).log_prob(actions),
                critic(states)[..., 0],
            )
            advantages = rewards.float() + GAMMA * critic(successors)[..., 0] * ~terminals - values
            for time in reversed(range(ROLLOUT - 1)):
                advantages[time] += GAMMA * GAE_LAMBDA * ~dones[time] * advantages[time + 1]
        returns = advantages + values
        advantages = (advantages - advantages[valid].mean()) / (advantages[valid].std() + 1e-8)

        columns = [column[valid] for column in (states, actions, old_log_probs, advantages, returns)]
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(columns[0])).chunk(ENVS * ROLLOUT // MINIBATCH):
                state, action, old_log_prob, advantage, target = (column[rows] for column in columns)
                policy = Categorical(logits=actor(state))
                ratio = (policy.log_prob(action) - old_log_prob).exp()
                gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
                value_loss = (critic(state)[:, 0] - target).square()
                optimiser.zero_grad()
                (0.5 * value_loss - gain - ENTROPY_WEIGHT * policy.entropy()).mean().backward()
                nn.utils.clip_grad_norm_(weights, 0.5)
                optimiser.step()

    if intrinsic:  # explore
        intrinsic.close()  # explore
    envs.close()
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", default="explore_envs:explore/DeepSea-v0")
    parser.add_argument("--bonus", default="count")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    scores = train(args.env, args.bonus, args.steps, args.seed)
    print(f"Mean score of the last 100 episodes: {np.mean(scores[-100:]):.3f}")
