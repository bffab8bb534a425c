"""Halving uint8 frames, which turns Atari's 84×84 into 42×42."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel, run_in_threads


def halve(frames: NumpyArray) -> NumpyArray:
    """[B, C, 2h, 2w] to [B, C, h, w]: the mean of each 2×2 block, halves rounded up."""
    batch, planes, height, width = frames.shape
    if frames.strides[2:] != (width, 1):
        frames = np.ascontiguousarray(frames)
    halved = np.empty((batch, planes, height // 2, width // 2), np.uint8)
    run_in_threads(_halve, frames, halved, parts=batch, elements=halved.size // 8)
    return halved


@kernel
def _halve(worker: int, workers: int, frames: NumpyArray, halved: NumpyArray) -> None:
    batch, planes, height, width = halved.shape
    sums = np.empty(height * 2 * width, np.uint16)
    for b in range(batch * worker // workers, batch * (worker + 1) // workers):
        for c in range(planes):
            # Flat loops over a plane known to be contiguous compile to SIMD; strided ones do not.
            pixels = np.ascontiguousarray(frames[b, c]).reshape(-1)
            for i in range(len(sums)):
                sums[i] = np.uint16(pixels[2 * i]) + np.uint16(pixels[2 * i + 1])
            for y in range(height):
                upper, lower, row = sums[2 * y * width :], sums[(2 * y + 1) * width :], halved[b, c, y]
                for x in range(width):
                    row[x] = np.uint16(upper[x] + lower[x] + 2) >> 2
