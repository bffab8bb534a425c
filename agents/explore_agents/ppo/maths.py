"""PPO's formulas, as pure functions."""

import numpy as np
import torch

from explore.arrays import NumpyArray


def advantages(
    rewards: NumpyArray,
    values: NumpyArray,
    *,
    ended: NumpyArray,
    end_values: NumpyArray,
    valid: NumpyArray,
    gamma: float,
    gae_lambda: float,
) -> NumpyArray:
    """Generalised advantage estimates (Schulman et al. 2016): A_t = δ_t + γλ·A_{t+1}, δ_t = r_t + γV′ − V.

    Args:
        rewards: [T, N].
        values: [T + 1, N], of each step's observation and then of the one after the last.
        ended: [T, N], where the return stops. All False gives a return that runs across episodes.
        end_values: [T, N], V′ where it stops: 0 at a true end, the last state's value at a time limit.
        valid: [T, N]. Other steps are passed over as if they took no time, and get 0.
    """
    result = np.zeros(rewards.shape, np.float32)
    next_value, next_advantage = values[-1], np.zeros(rewards.shape[1])
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + gamma * np.where(ended[t], end_values[t], next_value) - values[t]
        advantage = delta + gamma * gae_lambda * np.where(ended[t], 0, next_advantage)
        result[t] = np.where(valid[t], advantage, 0)
        next_value = np.where(valid[t], values[t], next_value)
        next_advantage = np.where(valid[t], advantage, next_advantage)
    return result


def clipped_policy_loss(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """−mean(min(ρA, clip(ρ, 1 − ε, 1 + ε)·A)), with ρ the ratio of new to old probability. Inputs are [B]."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
