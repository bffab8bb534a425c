"""Running statistics that make PPO indifferent to the units of observations and rewards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from explore.models.linear import Output
from explore.models.moments import Moments
from explore.spaces import Codec, Features, Numbers

_CLIP = 10.0  # deviations


class NormalizedFeatures(Features):
    """Standardises the numbers in the vector. Frames, grids, categories and flags stay as they are."""

    stateful = ("moments",)

    def __init__(self, codec: Codec, device: torch.device, **options: Any) -> None:
        super().__init__(codec, device, **options)
        columns = [
            isinstance(leaf, Numbers)
            and (leaf.dtype.kind == "f" or leaf.high.max() > 1 or leaf.low.min() < 0)
            for leaf in codec.flats
            if leaf.path not in self._grids
            for _ in range(leaf.width)
        ]
        self._columns = torch.tensor(np.array(columns, bool), device=device)
        self.moments = Moments((len(columns),), device) if any(columns) else None
        self._use_moments()

    def add(self, packed: Sequence[torch.Tensor]) -> None:
        """Take a batch into the statistics."""
        if self.moments is not None:
            self.moments.add(super().unpack(packed, torch.uint8)[-1])
            self._use_moments()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._use_moments()

    def unpack(
        self, packed: Sequence[torch.Tensor], pixel_type: torch.dtype = torch.float32
    ) -> list[torch.Tensor]:
        inputs = super().unpack(packed, pixel_type)
        if self.moments is not None:
            inputs[-1] = (inputs[-1] - self._mean).mul_(self._scale).clamp_(-_CLIP, _CLIP)
        return inputs

    def _use_moments(self) -> None:
        """Worked out once a rollout, and not at every step."""
        if self.moments is not None:
            self._mean = self.moments.mean.float() * self._columns
            self._scale = (self.moments.variance + 1e-8).rsqrt().float().where(self._columns, 1)


class PopArt(Output):
    """Values μ + σ·(Wh + b). When μ and σ move, W and b make up for it (van Hasselt et al. 2016)."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("deviation", torch.ones(outputs))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.mean, self.deviation, super().forward(input))

    @torch.no_grad()
    def follow(self, moments: Moments) -> None:
        """Take the moments of the targets. While a head's have all been equal, it gives just their mean."""
        varies = moments.variance > 0
        mean, deviation = moments.mean.float(), moments.variance.sqrt().where(varies, 1).float()
        self.weight.mul_((varies * self.deviation / deviation)[:, None])
        self.bias.copy_(varies * (self.deviation * self.bias + self.mean - mean) / deviation)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)
