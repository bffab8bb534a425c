"""Scaling and hashing short vectors, where NumPy's many calls would cost more than the arithmetic."""

import math

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import exact_kernel

LARGEST = 1e12
"""Half-ranges, so that squares fit in float32."""
BLOCK = 4.0
"""Half-ranges."""


@exact_kernel
def scale_rows(values: NumpyArray, scaling: NumpyArray, linear: float, scaled: NumpyArray) -> None:
    """(x − origin)/scale for [B, n], which grows as a logarithm beyond ±`linear`. `scaling` is [2, n]."""
    for row in range(len(values)):
        for entry in range(values.shape[1]):
            value = min(max((values[row, entry] - scaling[0, entry]) / scaling[1, entry], -LARGEST), LARGEST)
            excess = abs(value) / linear
            scaled[row, entry] = value / excess * (1 + math.log(excess)) if excess > 1 else value


@exact_kernel
def cell_rows(
    values: NumpyArray, low: NumpyArray, span: NumpyArray, bins: int, overshoot: float, cells: NumpyArray
) -> None:
    """Which of `bins` parts of its range each of [B, n] is in. Past the `overshoot`, cells widen with distance."""
    for row in range(len(values)):
        for entry in range(values.shape[1]):
            move = values[row, entry] - low[entry]
            if span[entry] > 0:
                share = min(max(move / span[entry], -1e300), 1e300)
            else:  # with no scale, only the direction of a move is known
                share = 0.5 if move == 0 else 0.0 if move < 0 else 1.0
            if abs(share - 0.5) > 0.5 + overshoot:
                distance = 2 * share - 1
                cells[row, entry] = math.floor(
                    bins / 2 * (1 + math.copysign(1 + math.log(abs(distance)), distance))
                )
            else:
                cells[row, entry] = min(max(share * bins, 0), bins - 1)


@exact_kernel
def fold_rows(vectors: NumpyArray, codes: NumpyArray) -> None:
    """Move [B, n] by whole blocks to the one around 0, and put a hash of the move in each code's last byte."""
    for row in range(len(vectors)):
        total = 0
        for entry in range(vectors.shape[1]):
            block = np.rint(vectors[row, entry] / BLOCK)
            vectors[row, entry] -= BLOCK * block
            total += int(block) * (2 * entry + 1) ** 2
        codes[row, -1] = total & 255


@exact_kernel
def sign_bits(vectors: NumpyArray, normals: NumpyArray, offsets: NumpyArray, codes: NumpyArray) -> None:
    """Set the bits of x·A + c > 0 in zeroed `codes`, in `np.packbits`' order."""
    for row in range(len(vectors)):
        for bit in range(len(offsets)):
            total = 0.0
            for entry in range(len(normals)):
                total += vectors[row, entry] * normals[entry, bit]
            codes[row, bit >> 3] |= np.uint8(total + offsets[bit] > 0) << (7 - (bit & 7))
