"""DQN's formulas, as pure functions."""

import torch


def bootstrap_value(target_values: torch.Tensor, chooser_values: torch.Tensor) -> torch.Tensor:
    """The target network's value of the chooser's best action (van Hasselt et al. 2016). [B, K] to [B]."""
    return target_values.gather(1, chooser_values.argmax(dim=1, keepdim=True))[:, 0]


def mixed_target(bootstrapped: torch.Tensor, returns: torch.Tensor, weight: float) -> torch.Tensor:
    """(1 − η)·y + η·G (Bellemare et al. 2016). G is NaN while its episode is open: y then stands alone."""
    return torch.where(returns.isnan(), bootstrapped, bootstrapped.lerp(returns, weight))


def duel(value: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Q = V + A − mean(A) (Wang et al. 2016). [B, 1] and [B, K] to [B, K]."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
