"""`ReturnScale` on a device."""

import numpy as np
import torch

from explore.core.arrays import to_numpy, to_tensor
from explore.models.return_scale import ReturnScale


class DeviceScale:
    """Takes over from `host`, and brings it up to date in `hand_back`."""

    def __init__(self, host: ReturnScale, envs: int, device: torch.device) -> None:
        self._host = host
        self._returns = to_tensor(host.returns if len(host.returns) == envs else np.zeros(envs), device)
        self._sums = to_tensor(
            np.array([host.count, host.mean, host.squared_deviations, host.squared_rewards]), device
        )

    def advance(self, rewards: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """Scale one step's rewards, which are 0 where they are not valid."""
        (count, mean, squared_deviations, squared_rewards), rewards = self._sums, rewards.double()
        deviation = (squared_deviations / count.clamp(min=1)).sqrt().clamp(min=1e-30)
        scaled: torch.Tensor = rewards / ((squared_rewards + rewards**2) / (count + 1)).sqrt().maximum(
            deviation
        )
        self._returns = torch.where(valid, self._host.gamma * self._returns + rewards, self._returns)
        shifts, count = (self._returns - mean) * valid, count + valid.sum()
        mean = mean + shifts.sum() / count.clamp(min=1)
        squared_deviations = squared_deviations + (shifts * (self._returns - mean)).sum()
        self._sums = torch.stack([count, mean, squared_deviations, squared_rewards + (rewards**2).sum()])
        return scaled

    def hand_back(self) -> None:
        host, numbers = self._host, to_numpy(torch.cat([self._sums, self._returns]))
        count, host.mean, host.squared_deviations, host.squared_rewards = numbers[:4].tolist()
        host.count, host.returns = round(count), numbers[4:].copy()
