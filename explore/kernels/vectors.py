"""Scaling and hashing short vectors, where NumPy's many calls would cost more than the arithmetic."""

import math

import numpy as np

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import exact_kernel

LARGEST = 1e12
"""Half-ranges, so that squares fit in float32."""


@exact_kernel
def scale_rows(values: NumpyArray, scaling: NumpyArray, linear: float, scaled: NumpyArray) -> None:
    """(x − origin)/scale for [B, n], which grows as a logarithm beyond ±`linear`. `scaling` is [2, n]."""
    for row in range(len(values)):
        for entry in range(values.shape[1]):
            value = min(max((values[row, entry] - scaling[0, entry]) / scaling[1, entry], -LARGEST), LARGEST)
            excess = abs(value) / linear
            scaled[row, entry] = value / excess * (1 + math.log(excess)) if excess > 1 else value


@exact_kernel
def sign_bits(vectors: NumpyArray, normals: NumpyArray, offsets: NumpyArray, codes: NumpyArray) -> None:
    """Set the bits of x·A + c > 0 in zeroed `codes`, in `np.packbits`' order."""
    for row in range(len(vectors)):
        for bit in range(len(offsets)):
            total = 0.0
            for entry in range(len(normals)):
                total += vectors[row, entry] * normals[entry, bit]
            codes[row, bit >> 3] |= np.uint8(total + offsets[bit] > 0) << (7 - (bit & 7))
