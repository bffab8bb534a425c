"""A network's inputs, standardised by the observations seen so far."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from explore.networks.statistics import Moments
from explore.spaces import Codec, Features, Numbers

_CLIP = 10.0  # deviations


class NormalizedFeatures(Features):
    """Standardises the numbers in the vector. Frames, grids and categories stay as they are.

    So does an entry that has only ever been 0 or 1, which keeps one-hot inputs sparse. Bounds play no part.
    """

    stateful = ("moments",)

    def __init__(self, codec: Codec, device: torch.device, **options: Any) -> None:
        super().__init__(codec, device, **options)
        columns: list[bool] = []
        leaves = list(codec.leaves)
        for leaf in codec.flats:
            if leaf.path in self._grids:
                continue
            is_flag = leaf.dtype.kind != "f" and leaf.high.max() <= 1 and leaf.low.min() >= 0
            columns += [isinstance(leaf, Numbers) and not is_flag] * leaf.width
            if isinstance(leaf, Numbers) and columns[-1] and codec.reads_values:
                leaves[leaves.index(leaf)] = _Unscaled(leaf.path, leaf.space)
        self.codec = codec.with_leaves(leaves)
        self._columns = torch.tensor(np.array(columns, bool), device=device)
        self.moments = Moments((len(columns),), device) if any(columns) else None
        self._use_moments()

    def add(self, packed: Sequence[torch.Tensor]) -> None:
        """Take a batch into the statistics."""
        if self.moments is not None:
            rows = super().unpack(packed, torch.uint8)[-1]
            self.moments.add(rows.double() if self.codec.reads_values else rows)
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
        """Worked out when they change, and not at every step."""
        if self.moments is None:
            return
        mean, variance, columns = self.moments.mean, self.moments.variance, self._columns
        if self.codec.reads_values:
            # Only 0 and 1 give this variance.
            columns = columns & ((variance - mean * (1 - mean)).abs() > 1e-9 * variance)
            variance = variance.where(variance > (1e-7 * mean) ** 2, 1)
        else:
            variance = variance + 1e-8
        self._mean = mean.float() * columns
        self._scale = variance.rsqrt().float().where(columns, 1)


class _Unscaled(Numbers):
    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        return tensor.reshape(tensor.shape[0], self.size).float()
