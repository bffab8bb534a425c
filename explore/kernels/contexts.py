"""Packing each symbol with its context, as the codes that `ContextTrees` reads."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel, run_in_threads


def pixel_codes(frames: NumpyArray) -> NumpyArray:
    """uint8 frames [B, H, W] to codes [B, H·W].

    The symbol is the grey level divided by 32. Its context is the left, upper, upper-left and
    upper-right neighbour, each 0 off the image.
    """
    batch, height, width = frames.shape
    codes = np.empty((batch, height * width), np.int16)
    masks = np.full((height, width), 0o77777, np.int16)
    masks[:, 0] &= 0o07077
    masks[:, -1] &= 0o77707
    arguments = np.ascontiguousarray(frames), masks.ravel(), codes
    run_in_threads(_pixel_codes, *arguments, parts=batch, elements=codes.size // 8)
    return codes


def pixel_codes_on_device(frames: torch.Tensor) -> torch.Tensor:
    """`pixel_codes`, for frames on a GPU."""
    padded = torch.nn.functional.pad((frames >> 5).short(), (1, 1, 1, 0))
    above, row = padded[:, :-1], padded[:, 1:]
    context = row[..., :-2] << 12 | above[..., 1:-1] << 9 | above[..., :-2] << 6 | above[..., 2:] << 3
    return (context | row[..., 1:-1]).flatten(1)


def sequence_codes(symbols: NumpyArray) -> NumpyArray:
    """Symbols 0 to 7, [B, K], to codes [B, K]. The context is the four symbols before, nearest first."""
    codes = symbols.astype(np.int16, order="C")
    for distance in range(1, 5):
        codes[:, distance:] |= symbols[:, :-distance].astype(np.int16) << (15 - 3 * distance)
    return codes


@kernel
def _pixel_codes(worker: int, workers: int, frames: NumpyArray, masks: NumpyArray, codes: NumpyArray) -> None:
    batch, height, width = frames.shape
    size = height * width
    # In a flat frame each neighbour is a fixed step back, and masks hide those that wrap round an edge.
    padded = np.zeros(width + 1 + size, np.int16)
    up_left, up, up_right, left, here = padded, padded[1:], padded[2:], padded[width:], padded[width + 1 :]
    for b in range(batch * worker // workers, batch * (worker + 1) // workers):
        pixels, row = frames[b].reshape(-1), codes[b]
        for i in range(size):
            here[i] = pixels[i] >> 5
        for i in range(size):
            row[i] = (left[i] << 12 | up[i] << 9 | up_left[i] << 6 | up_right[i] << 3 | here[i]) & masks[i]
