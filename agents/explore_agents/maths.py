"""The agents' formulas, as pure functions. Sequences are time first."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel


def n_step(
    rewards: NumpyArray, mask: NumpyArray, terminated: NumpyArray, gamma: float
) -> tuple[NumpyArray, NumpyArray]:
    """Σ γᵏ·r over the m steps taken, and the weight of the value after them: γᵐ, or 0 at a true end.

    Args:
        rewards: [n, B].
        mask: [n, B], False past the end of the episode or of what is known of it.
        terminated: [B], of the last step taken.
    """
    discounts = gamma ** np.arange(len(rewards))[:, None]
    return (discounts * rewards * mask).sum(axis=0), np.where(terminated, 0, gamma ** mask.sum(axis=0))


def lambda_returns(
    rewards: NumpyArray, discounts: NumpyArray, next_values: NumpyArray, lambdas: NumpyArray
) -> NumpyArray:
    """G_t = r_t + γ_t·[(1 − λ_t)·V(s_{t+1}) + λ_t·G_{t+1}] (Peng and Williams 1996). All arrays are [T, B].

    Args:
        discounts: γ, or 0 where the step is terminal.
        lambdas: λ, or 0 where the return must bootstrap, as at a time limit. It always does at the last step.
    """
    arrays = rewards, discounts, next_values, lambdas
    return _lambda_returns(*(np.ascontiguousarray(array, float) for array in arrays))


@kernel
def _lambda_returns(
    rewards: NumpyArray, discounts: NumpyArray, next_values: NumpyArray, lambdas: NumpyArray
) -> NumpyArray:
    returns: NumpyArray = rewards + discounts * next_values
    for t in range(len(rewards) - 2, -1, -1):
        for b in range(rewards.shape[1]):
            returns[t, b] += discounts[t, b] * lambdas[t, b] * (returns[t + 1, b] - next_values[t, b])
    return returns


def advantages(
    rewards: NumpyArray,
    values: NumpyArray,
    *,
    done: NumpyArray,
    end_values: NumpyArray,
    valid: NumpyArray,
    gamma: float,
    gae_lambda: float,
) -> NumpyArray:
    """Generalised advantage estimates (Schulman et al. 2016): the λ-returns less the values.

    Args:
        rewards: [T, N].
        values: [T + 1, N], of each step's observation and then of the one after the last.
        done: [T, N], where the return stops. All False gives a return that runs across episodes.
        end_values: [T, N], V′ where it stops: 0 at a true end, the last state's value at a time limit.
        valid: [T, N]. Reset steps are passed over as if they took no time, and get 0.
    """
    values = values.astype(float)
    for time in np.flatnonzero(~valid.all(axis=1))[::-1]:
        values[time] = np.where(valid[time], values[time], values[time + 1])
    done = done & valid
    next_values = np.where(done, end_values, values[1:])
    lambdas = np.where(valid, gae_lambda * ~done, 1)
    returns = lambda_returns(np.where(valid, rewards, 0), np.where(valid, gamma, 1), next_values, lambdas)
    return np.where(valid, returns - values[:-1], 0).astype(np.float32)


def clipped_policy_loss(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """−mean(min(ρA, clip(ρ, 1 − ε, 1 + ε)·A)), with ρ the ratio of new to old probability. Inputs are [B]."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def bootstrap_value(target_values: torch.Tensor, chooser_values: torch.Tensor) -> torch.Tensor:
    """The target network's value of the chooser's best action (van Hasselt et al. 2016). [B, K] to [B]."""
    return target_values.gather(1, chooser_values.argmax(dim=1, keepdim=True))[:, 0]


def mixed_target(bootstrapped: torch.Tensor, returns: torch.Tensor, weight: float) -> torch.Tensor:
    """(1 − η)·y + η·G (Bellemare et al. 2016). G is NaN while its episode is open: y then stands alone."""
    return torch.where(returns.isnan(), bootstrapped, bootstrapped.lerp(returns, weight))


def duel(value: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Q = V + A − mean(A) (Wang et al. 2016). [B, 1] and [B, K] to [B, K]."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
