"""Running means and variances, and scaling by them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, same_kind, to_numpy, to_tensor
from explore.core.state import State, Stateful


def pooled(mean: Any, variance: Any, new_mean: Any, new_variance: Any, share: Any) -> tuple[Any, Any]:
    """The mean and variance of two groups together, of which the new is this `share` (Chan, Golub and LeVeque)."""
    shift = new_mean - mean
    return mean + share * shift, (1 - share) * (variance + share * shift**2) + share * new_variance


def moving_mean(mean: float, values: NumpyArray, count: int, window: int) -> float:
    """`mean` after new `values`, which make `count` in all: a plain mean at first, then one over `window` values."""
    rate = min(1.0, len(values) / min(count, window))
    return mean + rate * (float(values.mean(dtype=float)) - mean)


class Moments(Stateful):
    """The mean and variance of every row seen, entry by entry. Until the first, 0 and 1.

    With a `device` it takes and keeps tensors, and can `standardise` them. Otherwise it takes NumPy's arrays.
    """

    stateful = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...], device: torch.device | None = None) -> None:
        self.count = 0
        self.mean: Any = np.zeros(shape) if device is None else to_tensor(np.zeros(shape), device)
        self.variance: Any = self.mean + 1

    def add(self, rows: Array) -> None:
        if len(rows):
            self.count += len(rows)
            share = len(rows) / self.count
            self.mean, self.variance = pooled(self.mean, self.variance, *_moments(rows), share)

    def standardise(self, rows: torch.Tensor, clip: float = 5.0) -> torch.Tensor:
        mean, scale = (
            torch.empty_like(rows[:1], dtype=torch.float32).copy_(part)  # laid out as the rows are, for speed
            for part in (self.mean, (self.variance + 1e-8).rsqrt())
        )
        return (rows - mean).mul_(scale).clamp_(-clip, clip)


def _moments(rows: Array) -> tuple[Any, Any]:
    if isinstance(rows, np.ndarray):
        return rows.mean(axis=0), rows.var(axis=0)
    if rows.ndim == 4:
        # Frames are channels-last, and torch sums across another order at a third of the speed.
        mean, variance = _moments(rows.permute(0, 2, 3, 1).flatten(1, 2))
        return mean.T.unflatten(1, rows.shape[2:]), variance.T.unflatten(1, rows.shape[2:])
    mean = rows.mean(dim=0)
    return mean, (rows - mean).square_().mean(dim=0).double()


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
        self.gamma = gamma
        self.returns: Any = np.zeros(0)
        self.count: Any = 0
        self.mean: Any = 0.0
        self.squared_deviations: Any = 0.0
        self.squared_rewards: Any = 0.0

    def scale(self, rewards: Any) -> Any:
        """What `advance` would make of each reward next. Changes nothing."""
        library = self._follow(rewards)
        rewards = rewards.double() if library is torch else rewards.astype(float, copy=False)
        floor = (self.squared_rewards + rewards**2) / (self.count + 1)
        return rewards / library.sqrt(library.maximum(floor, self._variance) + 1e-60)

    def advance(self, rewards: Any, valid: Any) -> Any:
        """Scale [T, N] rewards a step at a time, learning from the valid ones. The others get 0.

        Given tensors, it keeps its state beside them and never makes the host wait.
        """
        library = self._follow(rewards)
        rewards = (rewards.double() if library is torch else rewards.astype(float)) * valid
        scaled = library.zeros_like(rewards)
        for time in range(len(rewards)) if library is torch else np.flatnonzero(valid.any(axis=1)):
            if len(self.returns) != rewards.shape[1]:
                self.returns = library.zeros_like(rewards[time])
            scaled[time] = self.scale(rewards[time])
            self.returns = library.where(valid[time], self.gamma * self.returns + rewards[time], self.returns)
            self.squared_rewards = self.squared_rewards + (rewards[time] ** 2).sum()
            self._add_returns(valid[time])
        return scaled

    def state_dict(self) -> State:
        self._follow(np.zeros(0))
        return super().state_dict()

    @property
    def _variance(self) -> Any:
        return self.squared_deviations / _nonzero(self.count)

    def _add_returns(self, valid: Any) -> None:
        rows = valid.sum(dtype=self.returns.dtype)
        mean = (self.returns * valid).sum() / _nonzero(rows)
        variance = ((self.returns - mean) ** 2 * valid).sum() / _nonzero(rows)
        count = self.count + rows
        self.mean, variance = pooled(self.mean, self._variance, mean, variance, rows / _nonzero(count))
        self.count = count
        self.squared_deviations = variance * count

    def _follow(self, rewards: Array) -> Any:
        """Move the state to where `rewards` are. Returns their library."""
        on_device = isinstance(rewards, torch.Tensor)
        if on_device != isinstance(self.returns, torch.Tensor):
            for name in self.stateful:
                value = to_numpy(getattr(self, name)).astype(float)
                setattr(self, name, same_kind(value, rewards) if on_device else value[()])
        return torch if on_device else np


def _nonzero(count: Any) -> Any:
    return count + (count == 0)
