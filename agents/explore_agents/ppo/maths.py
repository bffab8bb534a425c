"""PPO's formulas, as pure functions."""

import torch


def clipped_policy_loss(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """−mean(min(ρA, clip(ρ, 1 − ε, 1 + ε)·A)), with ρ the ratio of new to old probability. Inputs are [B]."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
