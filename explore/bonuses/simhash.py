"""Counts of SimHash codes."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.base.counting import CountingBonus
from explore.core.arrays import NumpyArray, Tree
from explore.core.options import Count, checked_options
from explore.core.seeding import generator
from explore.models.counters import KeyCounter, Megabytes
from explore.models.keys import holds_frames
from explore.models.projection import Hyperplanes
from explore.spaces.features import fixed_features
from explore.spaces.leaves import FlatLeaf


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

    tensors = True
    counter: KeyCounter
    stateful = ("counter.table", "features", "planes")
    _linear_range = 1.0
    _reads_pixels = _uploads_frames = True

    @checked_options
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
        super().__init__(observation_space, action_space, **common)
        self.counter = KeyCounter(self, sketch_megabytes)
        has_frames = any(map(holds_frames, self.observations.leaves))
        self.downscale = side = downscale or (7 if has_frames and self.observations.reading > 2 else 42)
        self.default_beta = 0.01 if self.observations.images and side > 7 else 0.1
        self.features = fixed_features(self.observations, self.device, encoder, side=side, newest=True)
        random = generator(self.seed, "simhash")
        self.planes = []
        for shape in self.features.shapes:
            width, is_frame = math.prod(shape), len(shape) > 1
            length = bits or (256 if is_frame or width > 512 else 32)
            self.planes.append(Hyperplanes(width, length, random, self.device, byte_inputs=is_frame))
        lengths = {planes.normals.shape[1] for planes in self.planes}
        self.bits = lengths.pop() if len(lengths) == 1 else None
        self.reads_arrays = (
            encoder is None and self.device.type == "cpu" and self.features.shapes[0][0] <= 512
        )
        """Whether a vector is hashed without torch when it comes as a NumPy array."""

    def state_keys(self, obs: Tree) -> NumpyArray:
        leaf = self.observations.leaves[0]
        if type(obs) is np.ndarray and len(obs) == 1 and self.reads_arrays and isinstance(leaf, FlatLeaf):
            return self.planes[0].of_few(leaf.array_features(obs.astype(leaf.dtype, copy=False), False))
        codes = [planes(inputs) for planes, inputs in self._inputs(obs)]
        return codes[0] if len(codes) == 1 else np.concatenate(codes, axis=1)

    def tensor_keys(self, obs: Tree) -> torch.Tensor:
        """`state_keys`, on the device."""
        return torch.cat([planes.on_device(inputs) for planes, inputs in self._inputs(obs)], dim=1)

    def _inputs(self, obs: Tree) -> list[tuple[Hyperplanes, torch.Tensor]]:
        parts = self.features.unpack(self.features.pack(obs), torch.uint8)
        return [(planes, part.flatten(1)) for planes, part in zip(self.planes, parts, strict=True)]

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "planes": [list(planes.normals.shape) for planes in self.planes]}
