"""Running means and variances, and scaling by them."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.errors import number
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


class ReturnScale(Stateful):
    """b/std(R), where each env keeps R ← γR + b and never resets it (Burda et al. 2019).

    A step is divided by the deviation of all steps before it. That starts at 0, so the divisor is
    never less than the root mean square of b, this row included: a constant bonus becomes at most 1.
    """

    stateful = ("returns", "count", "mean", "squared_deviations", "squared_rewards")

    def __init__(self, gamma: float = 0.99) -> None:
        self.gamma = number("gamma", gamma, 0, 1)
        self.returns = np.zeros(0)
        self.count = 0
        self.mean = self.squared_deviations = self.squared_rewards = 0.0

    def scale(self, rewards: NumpyArray) -> NumpyArray:
        """What `advance` would make of each reward next. Changes nothing."""
        deviation = math.sqrt(self.squared_deviations / max(self.count, 1))
        floor = np.sqrt((self.squared_rewards + np.square(rewards, dtype=float)) / (self.count + 1))
        return np.asarray(rewards / np.maximum(floor, max(deviation, 1e-30)))

    def advance(self, rewards: NumpyArray, valid: NumpyArray) -> NumpyArray:
        """Scale [T, N] rewards a step at a time, learning from the valid ones."""
        scaled = np.zeros(rewards.shape)
        if len(self.returns) != rewards.shape[1] and valid.any():
            self.returns = np.zeros(rewards.shape[1])
        for time in np.flatnonzero(valid.any(axis=1)):
            envs = valid[time]
            values = rewards[time, envs].astype(float)
            scaled[time, envs] = self.scale(values)
            returns = self.returns[envs] = self.gamma * self.returns[envs] + values
            shifts = returns - self.mean
            self.count += len(values)
            self.mean += float(shifts.sum()) / self.count
            self.squared_deviations += float((shifts * (returns - self.mean)).sum())
            self.squared_rewards += float((values * values).sum())
        return scaled
