"""Running mean and variance."""

import torch

from explore.state import Stateful


class Moments(Stateful):
    """The mean and variance of every row seen, entry by entry. Until the first, 0 and 1."""

    stateful = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.count = 0
        self.mean = torch.zeros(shape, dtype=torch.float64, device=device)
        self.variance = torch.ones(shape, dtype=torch.float64, device=device)

    def add(self, rows: torch.Tensor) -> None:
        """Merge in [B, ...] by the pairwise rule of Chan, Golub and LeVeque."""
        mean = rows.mean(dim=0)
        variance = (rows - mean).square_().mean(dim=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance.double()
        self.mean = self.mean + share * shift

    def standardise(self, rows: torch.Tensor, clip: float = 5.0) -> torch.Tensor:
        scale = (self.variance + 1e-8).rsqrt().float()
        return (rows - self.mean.float()).mul_(scale).clamp_(-clip, clip)
