"""Laying frames out channels-last, as convolutions want them."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel


def channels_last(frames: torch.Tensor) -> torch.Tensor:
    """uint8 [B, C, H, W]. For a stack of four, this is several times as fast as torch's own copy."""
    if not (frames.is_cpu and frames.shape[1] == 4 and frames.is_contiguous()):
        return frames.contiguous(memory_format=torch.channels_last)
    batch, _, height, width = frames.shape
    pixels = _interleave(frames.numpy().reshape(batch, 4, height * width))
    return torch.from_numpy(pixels.view(np.uint8).reshape(batch, height, width, 4)).permute(0, 3, 1, 2)


@kernel
def _interleave(planes: NumpyArray) -> NumpyArray:
    pixels = np.empty((len(planes), planes.shape[2]), np.uint32)
    for b in range(len(planes)):
        first, second, third, fourth, row = planes[b, 0], planes[b, 1], planes[b, 2], planes[b, 3], pixels[b]
        for i in range(len(row)):
            row[i] = first[i] | second[i] << 8 | third[i] << 16 | fourth[i] << 24
    return pixels
