"""Counts of SimHash codes."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.counting import CountingBonus, KeyCounter, Megabytes
from explore.bonuses.keys import holds_frames
from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus, Reads
from explore.core.errors import limit_weights
from explore.core.options import Count
from explore.core.seeding import generator
from explore.core.state import Stateful
from explore.kernels.vectors import BLOCK, fold_rows, sign_bits
from explore.networks.layers import has_bf16
from explore.spaces.features import fixed_features
from explore.spaces.leaves import FlatLeaf
from explore.spaces.ranges import MeasuredNumbers


class SimHash(CountingBonus):
    """b = 1/√N(sign(A·g(s′))), this visit included (Tang et al. 2017).

    g is the newest frame, downscaled in grey and scaled to [−1, 1], or the observation as a vector.
    Each image and the vector part get a code of their own, so that neither drowns the other.
    Default beta: 0.01 with images of over 7 pixels a side after downscaling, otherwise 0.1.

    Args:
        bits: the length of a code; more bits tell more states apart. By default 256 for images
            and for vectors of over 512 entries, and 32 for other vectors.
        downscale: frames are area-resized to at most this many pixels each way. By default 7, at which a
            place's frames share a code, unless every image is under 32 pixels a side.
        encoder: a module to use as g. A frozen copy is kept.
        sketch_megabytes: count in this much memory, however many states come. Counts may then be too high.
    """

    tensors = has_fast_paths = True
    counter: KeyCounter
    stateful = ("counter.table", "features", "planes")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        bits: Annotated[Count, Field(le=4096)] | None = None,
        downscale: Count | None = None,
        encoder: nn.Module | None = None,
        sketch_megabytes: Megabytes | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.counter = KeyCounter(self, sketch_megabytes)
        has_frames = any(map(holds_frames, self.observations.leaves))
        is_coarse = has_frames and self.observations.has_format_3_defaults
        self.downscale = side = downscale or (7 if is_coarse else 42)
        self.default_beta = 0.01 if self.observations.images and side > 7 else 0.1
        self.features = fixed_features(self.observations, self.device, encoder, side=side, newest=True)
        rng = generator(self.seed, "simhash")
        self.planes = []
        for shape in self.features.shapes:
            width, is_frame = math.prod(shape), len(shape) > 1
            length = bits or (256 if is_frame or width > 512 else 32)
            self.planes.append(Hyperplanes(width, length, rng, self.device, byte_inputs=is_frame))
        self._folds = encoder is None and any(
            isinstance(leaf, MeasuredNumbers) and leaf.doubts for leaf in self.observations.leaves
        )
        lengths = {planes.normals.shape[1] for planes in self.planes}
        self.bits = lengths.pop() if len(lengths) == 1 else None
        self.reads_arrays = (
            encoder is None and self.device.type == "cpu" and self.features.shapes[0][0] <= 512
        )
        """Whether a vector is hashed without torch when it comes as a NumPy array."""

    def state_keys(self, obs: Tree) -> NumpyArray:
        leaf = self.observations.leaves[0]
        if type(obs) is np.ndarray and len(obs) == 1 and self.reads_arrays and isinstance(leaf, FlatLeaf):
            vectors = leaf.array_features(obs.astype(leaf.dtype, copy=False), False)
            return self.planes[0].of_few(vectors, self._folds)
        inputs, block = self._inputs(obs)
        codes = [planes(part) for planes, part in zip(self.planes, inputs, strict=True)] + list(
            map(to_numpy, block)
        )
        return codes[0] if len(codes) == 1 else np.concatenate(codes, axis=1)

    def device_part(self, device: torch.device) -> Bonus | None:
        exact = self.counter.sketch_megabytes is None
        return super().device_part(device) if self.counts_states and exact else None

    def single_step_observer(self) -> Callable[[NumpyArray], tuple[int, float]] | None:
        return (
            self._observe_single_step
            if self.has_fast_paths and self.counts_states and self.reads_arrays
            else None
        )

    def tensor_keys(self, obs: Tree) -> torch.Tensor:
        inputs, block = self._inputs(obs)
        return torch.cat(
            [planes.on_device(part) for planes, part in zip(self.planes, inputs, strict=True)] + block, dim=1
        )

    def _inputs(self, obs: Tree) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """What each set of planes hashes, and the byte that `fold_rows` gives, if there is one.

        An entry far outside its range would decide every bit. So the vector is hashed within its block of a grid.
        """
        parts = [part.flatten(1) for part in self.features.unpack(self.features.pack(obs), torch.uint8)]
        if not self._folds:
            return parts, []
        blocks = (parts[-1] / BLOCK).round()
        odd = torch.arange(1, 2 * blocks.shape[1], 2, device=blocks.device)
        return [*parts[:-1], parts[-1] - BLOCK * blocks], [
            (blocks.long() * odd * odd).sum(dim=1, keepdim=True).byte()
        ]

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "planes": [list(planes.normals.shape) for planes in self.planes]}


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
    _viewed: torch.Tensor | None = None

    def __init__(
        self, width: int, bits: int, rng: np.random.Generator, device: torch.device, *, byte_inputs: bool
    ) -> None:
        limit_weights(width * bits, "bits")
        normals, offsets = rng.standard_normal((width, bits)), rng.standard_normal(bits)
        if byte_inputs:
            normals = np.round(16 * normals).astype(np.float32)
            offsets = np.zeros(bits, np.float32)
        self.normals = torch.tensor(normals, device=device)
        self.offsets = torch.tensor(offsets, device=device)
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

    def of_few(self, vectors: NumpyArray, folds: bool = False) -> NumpyArray:
        """The same, for a few float32 vectors on the CPU."""
        if self._viewed is not self.normals:  # a view costs as much as the product, and a load replaces them
            self._viewed = self.normals
            self._arrays = self.normals.numpy(), self.offsets.numpy()
        normals, offsets = self._arrays
        codes = np.zeros((len(vectors), (len(offsets) + 7) // 8 + folds), np.uint8)
        if folds:
            fold_rows(vectors, codes)
        sign_bits(vectors, normals, offsets, codes)
        return codes

    def _signs(self, vectors: torch.Tensor) -> torch.Tensor:
        if vectors.dtype != torch.uint8:
            return torch.addmm(self.offsets, vectors.double(), self.normals) > 0
        normals = self.normals.to(self._byte_type)
        chunks = vectors.split(_CHUNK_ROWS if vectors.is_cpu else len(vectors))
        # p − 127.5 is half of 2p − 255, and has the same eight significant bits.
        return torch.cat([chunk.to(self._byte_type).sub_(127.5) @ normals for chunk in chunks]) > 0
