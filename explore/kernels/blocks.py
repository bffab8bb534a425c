"""Shrinking uint8 frames by a whole factor, which turns Atari's 84×84 into 42×42 or 7×7."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel, run_in_threads


def block_means(frames: NumpyArray, k: int) -> NumpyArray:
    """[B, C, kh, kw] to [B, C, h, w]: the mean of each k×k block, halves rounded up."""
    batch, planes, height, width = frames.shape
    if frames.strides[2:] != (width, 1):
        frames = np.ascontiguousarray(frames)
    means = np.empty((batch, planes, height // k, width // k), np.uint8)
    run_in_threads(_halve if k == 2 else _shrink, frames, means, parts=batch, elements=frames.size // 32)
    return means


@kernel
def _shrink(worker: int, workers: int, frames: NumpyArray, means: NumpyArray) -> None:
    batch, planes, height, width = means.shape
    k = frames.shape[3] // width
    columns = np.empty(k * width, np.uint32)
    for b in range(batch * worker // workers, batch * (worker + 1) // workers):
        for c in range(planes):
            pixels = np.ascontiguousarray(frames[b, c])
            for y in range(height):
                columns[:] = 0
                for row in pixels[k * y : k * (y + 1)]:
                    for x in range(len(row)):
                        columns[x] += row[x]
                for x in range(width):
                    means[b, c, y, x] = (columns[k * x : k * (x + 1)].sum() + k * k // 2) // (k * k)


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
