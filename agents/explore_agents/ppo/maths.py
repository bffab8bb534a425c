"""PPO's formulas, as pure functions."""

import numpy as np
import torch

from explore.arrays import NumpyArray
from explore.kernels.compiler import kernel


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
    rewards, values, end_values = (
        np.ascontiguousarray(array, float) for array in (rewards, values, end_values)
    )
    ended, valid = (np.ascontiguousarray(array, bool) for array in (ended, valid))
    return _advantages(rewards, values, end_values, ended, valid, float(gamma), float(gae_lambda))


@kernel
def _advantages(
    rewards: NumpyArray,
    values: NumpyArray,
    end_values: NumpyArray,
    ended: NumpyArray,
    valid: NumpyArray,
    gamma: float,
    gae_lambda: float,
) -> NumpyArray:
    result = np.zeros(rewards.shape, np.float32)
    for env in range(rewards.shape[1]):
        next_value, advantage = values[-1, env], 0.0
        for t in range(len(rewards) - 1, -1, -1):
            if valid[t, env]:
                if ended[t, env]:
                    next_value, advantage = end_values[t, env], 0.0
                advantage = (
                    rewards[t, env] + gamma * next_value - values[t, env] + gamma * gae_lambda * advantage
                )
                result[t, env], next_value = advantage, values[t, env]
    return result


def clipped_policy_loss(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """−mean(min(ρA, clip(ρ, 1 − ε, 1 + ε)·A)), with ρ the ratio of new to old probability. Inputs are [B]."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
