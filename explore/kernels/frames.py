"""Frames on a CPU: shrinking them, and moving their channels last."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, on_host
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


def channels_last(frames: torch.Tensor) -> torch.Tensor:
    """uint8 [B, C, H, W]. For a stack of four, this is several times as fast as torch's own copy."""
    if not (on_host(frames) and frames.shape[1] == 4 and frames.is_contiguous()):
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
