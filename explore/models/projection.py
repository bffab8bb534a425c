"""Random hyperplanes, the hash behind SimHash."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.errors import limit_weights
from explore.core.state import Stateful
from explore.kernels.vectors import sign_bits
from explore.models.precision import has_bf16

_CHUNK_ROWS = 512  # fits a CPU's cache
_SMALL_PRODUCT = 1 << 14  # multiplications, below which torch's calls cost more than the work


class Hyperplanes(Stateful):
    """Hashes a vector x to sign(A·x), with A a fixed standard normal matrix (Charikar 2002).

    A sum that rounds differently in another batch size or on another device would flip a bit and so
    miscount a state. With `byte_inputs`, a byte p stands for 2p − 255 and A is rounded to sixteenths. Both
    are then exact even in bfloat16, as are their float32 sums. Other inputs are summed in float64, and get
    a constant entry as well: without it all planes meet at the origin and see only the direction of x.
    """

    stateful = ("normals", "offsets")

    def __init__(
        self, width: int, bits: int, random: np.random.Generator, device: torch.device, *, byte_inputs: bool
    ) -> None:
        limit_weights(width * bits, "bits")
        normals, offsets = random.standard_normal((width, bits)), random.standard_normal(bits)
        if byte_inputs:
            normals, offsets = np.round(16 * normals).astype(np.float32), np.zeros(bits, np.float32)
        self.normals, self.offsets = (
            torch.tensor(normals, device=device),
            torch.tensor(offsets, device=device),
        )
        # A GPU may round a bfloat16 product's partial sums.
        self._byte_type = torch.bfloat16 if device.type == "cpu" and has_bf16(device) else torch.float32

    def __call__(self, vectors: torch.Tensor) -> NumpyArray:
        """[B, width] to packed bits, uint8 [B, ⌈bits/8⌉]."""
        if (
            vectors.dtype != torch.uint8
            and vectors.is_cpu
            and len(vectors) * self.normals.numel() <= _SMALL_PRODUCT
        ):
            return self.of_few(vectors.numpy())
        return np.packbits(self._signs(vectors).cpu().numpy(), axis=1)

    def on_device(self, vectors: torch.Tensor) -> torch.Tensor:
        """The same, left where `vectors` are."""
        signs = self._signs(vectors).byte()
        bits: torch.Tensor = torch.nn.functional.pad(signs, (0, -signs.shape[1] % 8)).unflatten(1, (-1, 8))
        return (bits << torch.arange(7, -1, -1, device=bits.device)).sum(dim=2).byte()

    def of_few(self, vectors: NumpyArray) -> NumpyArray:
        """The same, for a few float32 vectors on the CPU."""
        normals, offsets = self.normals.numpy(), self.offsets.numpy()
        sign_bits(
            vectors, normals, offsets, codes := np.zeros((len(vectors), (len(offsets) + 7) // 8), np.uint8)
        )
        return codes

    def _signs(self, vectors: torch.Tensor) -> torch.Tensor:
        if vectors.dtype != torch.uint8:
            return torch.addmm(self.offsets, vectors.double(), self.normals) > 0
        normals = self.normals.to(self._byte_type)
        chunks = vectors.split(_CHUNK_ROWS if vectors.is_cpu else len(vectors))
        # p − 127.5 is half of 2p − 255, and has the same eight significant bits.
        return torch.cat([chunk.to(self._byte_type).sub_(127.5) @ normals for chunk in chunks]) > 0
