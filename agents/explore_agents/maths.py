"""The agents' formulas, as pure functions. Sequences are time first."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel


def n_step(
    rewards: NumpyArray, taken: NumpyArray, terminated: NumpyArray, gamma: float
) -> tuple[NumpyArray, NumpyArray]:
    """Σ γᵏ·r over the m steps taken, and the weight of the value after them: γᵐ, or 0 at a true end.

    Args:
        rewards: [n, B].
        taken: [n, B], False past the end of the episode or of what is known of it.
        terminated: [B], of the last step taken.
    """
    discounts = gamma ** np.arange(len(rewards))[:, None]
    return (discounts * rewards * taken).sum(axis=0), np.where(terminated, 0, gamma ** taken.sum(axis=0))


def lambda_returns(
    rewards: NumpyArray,
    discounts: NumpyArray,
    next_values: NumpyArray,
    taken: NumpyArray,
    trace: float,
    trace_if_better: float | None = None,
) -> NumpyArray:
    """G_t = r_t + γ_t·[(1 − λ)·V(s_{t+1}) + λ·G_{t+1}] (Peng and Williams 1996). All arrays are [T, B].

    Args:
        discounts: γ, or 0 where the step is terminal.
        taken: False for steps that no earlier return may run through. It bootstraps there instead.
        trace: λ.
        trace_if_better: λ where G_{t+1} is above V(s_{t+1}). A larger one carries good news back
            quickly, and blames the random actions that came later for bad news.
    """
    rewards, discounts, next_values, taken = (
        np.ascontiguousarray(array, float) for array in (rewards, discounts, next_values, taken)
    )
    better = trace if trace_if_better is None else trace_if_better
    return _lambda_returns(rewards, discounts, next_values, taken, float(trace), float(better))


@kernel
def _lambda_returns(
    rewards: NumpyArray,
    discounts: NumpyArray,
    next_values: NumpyArray,
    taken: NumpyArray,
    trace: float,
    trace_if_better: float,
) -> NumpyArray:
    returns: NumpyArray = rewards + discounts * next_values
    for t in range(len(rewards) - 2, -1, -1):
        for b in range(rewards.shape[1]):
            surplus = (returns[t + 1, b] - next_values[t, b]) * taken[t + 1, b]
            returns[t, b] += discounts[t, b] * (trace_if_better if surplus > 0 else trace) * surplus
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
    done, valid = (np.ascontiguousarray(array, bool) for array in (done, valid))
    return _advantages(rewards, values, end_values, done, valid, float(gamma), float(gae_lambda))


@kernel
def _advantages(
    rewards: NumpyArray,
    values: NumpyArray,
    end_values: NumpyArray,
    done: NumpyArray,
    valid: NumpyArray,
    gamma: float,
    gae_lambda: float,
) -> NumpyArray:
    result = np.zeros(rewards.shape, np.float32)
    for env in range(rewards.shape[1]):
        next_value, advantage = values[-1, env], 0.0
        for t in range(len(rewards) - 1, -1, -1):
            if valid[t, env]:
                if done[t, env]:
                    next_value, advantage = end_values[t, env], 0.0
                advantage = (
                    rewards[t, env] + gamma * next_value - values[t, env] + gamma * gae_lambda * advantage
                )
                result[t, env], next_value = advantage, values[t, env]
    return result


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
