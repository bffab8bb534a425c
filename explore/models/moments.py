"""Running mean and variance."""

from collections.abc import Sequence

import torch

from explore.core.state import Stateful


class Moments(Stateful):
    """The mean and variance of every row seen, entry by entry. Until the first, 0 and 1."""

    stateful = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.count = 0
        self.mean = torch.zeros(shape, dtype=torch.float64, device=device)
        self.variance = torch.ones(shape, dtype=torch.float64, device=device)

    def add(self, rows: torch.Tensor) -> None:
        """Merge in [B, ...] by the pairwise rule of Chan, Golub and LeVeque."""
        if (
            rows.ndim == 4
        ):  # frames are channels-last, and torch sums across another order at a third of the speed
            mean, variance = (part.permute(2, 0, 1) for part in _moments(rows.permute(0, 2, 3, 1)))
        else:
            mean, variance = _moments(rows)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance.double()
        self.mean = self.mean + share * shift

    def standardise(self, rows: torch.Tensor, clip: float = 5.0) -> torch.Tensor:
        mean, scale = (
            torch.empty_like(rows[:1], dtype=torch.float32).copy_(part)  # laid out as the rows are, for speed
            for part in (self.mean, (self.variance + 1e-8).rsqrt())
        )
        return (rows - mean).mul_(scale).clamp_(-clip, clip)


def _moments(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean = rows.mean(dim=0)
    return mean, (rows - mean).square_().mean(dim=0)


class Standardiser(Stateful):
    """Standardises each of several inputs by its own `Moments`."""

    stateful = ("moments",)

    def __init__(self, shapes: Sequence[tuple[int, ...]], device: torch.device) -> None:
        self.moments = [Moments(shape, device) for shape in shapes]

    @property
    def count(self) -> int:
        return self.moments[0].count

    def add(self, inputs: Sequence[torch.Tensor]) -> None:
        for moments, rows in zip(self.moments, inputs, strict=True):
            moments.add(rows)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [moments.standardise(rows) for moments, rows in zip(self.moments, inputs, strict=True)]
