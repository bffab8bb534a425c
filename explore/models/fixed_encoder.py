"""Observations as short vectors, through networks that never learn."""

import torch
from torch import nn

from explore.core.arrays import Tree
from explore.core.state import Stateful
from explore.core.transitions import Batch
from explore.models.chunks import in_chunks
from explore.models.networks import SMALL_CONVS, RandomReduction
from explore.models.successors import Packed, at_starts
from explore.spaces import Codec
from explore.spaces.features import fixed_features


class FixedEncoder(Stateful):
    """Each image (its stack, at 42×42) and a wide vector become 64 random features. A short vector passes as it is.

    The user's `encoder`, if there is one, comes first.
    """

    stateful = ("features", "reduce")

    def __init__(self, codec: Codec, device: torch.device, encoder: nn.Module | None) -> None:
        self.features = fixed_features(codec, device, encoder, side=42, newest=False)
        self.reduce = RandomReduction(self.features.shapes, SMALL_CONVS).to(device)
        self.width = self.reduce.width

    def __call__(self, obs: Tree) -> torch.Tensor:
        return self._encode(self.features.pack(obs))

    def both(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Of each row's obs and next_obs."""
        obs, next_obs = self.features.pack(batch.obs), self.features.pack(batch.next_obs)
        after = self._encode(next_obs)
        return at_starts(self._encode, obs, next_obs, batch.env, after), after

    def _encode(self, packed: Packed) -> torch.Tensor:
        return in_chunks(lambda chunk: [self.reduce(self.features.unpack(chunk))], packed)[0]
