"""Observations as symbols from 0 to 7, which is what density models predict."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.spaces.codec import Codec
from explore.spaces.images import Image
from explore.spaces.leaves import FlatLeaf

LEVELS = 8
GREY_PER_LEVEL = 256 // LEVELS


class Symbols:
    """An image gives a symbol per pixel of its newest grey frame; other leaves give their base-8 digits."""

    def __init__(self, codec: Codec, side: int) -> None:
        self._leaves, self._side = codec.leaves, side
        pixels = sum(math.prod(image.frame_shape(side, newest=True)) for image in codec.images)
        self.count = pixels + sum(leaf.digits(np.zeros((1, leaf.size))).shape[1] for leaf in codec.flats)

    def frames(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        """For each image, grey levels from 0 to 255, [B, h, w], left where the image is."""
        pairs = zip(self._leaves, arrays, strict=True)
        images = [(leaf, to_tensor(array)) for leaf, array in pairs if isinstance(leaf, Image)]
        return [leaf.frames(tensor, self._side, newest=True)[:, 0] for leaf, tensor in images]

    def digits(self, arrays: Sequence[Array]) -> list[NumpyArray]:
        """The digits of all other leaves as one [B, K] array, or nothing if there are none."""
        pairs = zip(self._leaves, arrays, strict=True)
        digits = [leaf.digits(array) for leaf, array in pairs if isinstance(leaf, FlatLeaf)]
        return [np.concatenate(digits, axis=1)] if digits else []

    def __call__(self, arrays: Sequence[Array]) -> NumpyArray:
        """Every symbol, uint8 [B, count]."""
        pixels = [to_numpy(frames.flatten(1)) // GREY_PER_LEVEL for frames in self.frames(arrays)]
        return np.concatenate(pixels + self.digits(arrays), axis=1).astype(np.uint8)
