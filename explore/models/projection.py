"""Random hyperplanes, the hash behind SimHash."""

import numpy as np
import torch

from explore.arrays import NumpyArray
from explore.state import Stateful


class Hyperplanes(Stateful):
    """Hashes a vector x to sign(A·x), with A a fixed standard normal matrix (Charikar 2002).

    A sum that rounds differently in another batch size or on another device would flip a bit and
    so miscount a state. With `whole_inputs` (integers up to 255 in size) A is rounded to sixteenths,
    which makes every float32 sum exact. Other inputs are summed in float64, and get a constant
    entry as well: without it all planes meet at the origin and see only the direction of x.
    """

    stateful = ("normals", "offsets")

    def __init__(
        self, width: int, bits: int, random: np.random.Generator, device: torch.device, *, whole_inputs: bool
    ) -> None:
        normals, offsets = random.standard_normal((width, bits)), random.standard_normal(bits)
        if whole_inputs:
            normals, offsets = np.round(16 * normals).astype(np.float32), np.zeros(bits, np.float32)
        self.normals, self.offsets = (
            torch.tensor(normals, device=device),
            torch.tensor(offsets, device=device),
        )

    def __call__(self, vectors: torch.Tensor) -> NumpyArray:
        """[B, width] to packed bits, uint8 [B, ⌈bits/8⌉]."""
        sides = torch.addmm(self.offsets, vectors.to(self.normals.dtype), self.normals) > 0
        return np.packbits(sides.cpu().numpy(), axis=1)
