"""A small gated PixelCNN (van den Oord et al. 2016), and its gradient, for one frame.

A 7×7 convolution that skips its centre feeds two residual blocks, each a causal 3×3 convolution, a
tanh·sigmoid gate and a 1×1 mix; a two-layer head gives 8 logits. A learned map of the position enters each
block and the head. A convolution reads only the neighbours that come before a pixel in reading order,
so no weight is spent on a mask.

Both passes run down the frame together, a row at a time, which keeps the activations in cache. The frame
is cut into two bands for threads to share. The cut is the same for any number of threads, and so is the result.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import aligned_zeros, bare_kernel, helper_kernel, inlined_kernel
from explore.kernels.products import add_product

LEVELS, CHANNELS, HEAD, PLACE, BLOCKS, BANDS = 8, 16, 64, 4, 2, 2
REACH = 3
"""Of the first convolution, each way."""
_SIDE = 2 * REACH + 1
_PATCH = REACH * _SIDE + REACH
_ABOVE, _NEIGHBOURS = (
    3 * CHANNELS,
    5 * CHANNELS,
)  # a block reads three pixels above, one to the left and its own
_KEPT = BLOCKS + 2  # rows: the backward pass lags, and reads the row above

# The order of `shapes`. A block has a gate, its place and a mix, and then two biases.
_MAP, _FIRST, _GATE, _GATE_PLACE, _MIX = range(5)
_HEAD, _HEAD_PLACE, _OUT, _FIRST_BIAS, _GATE_BIAS, _MIX_BIAS = range(2 + 3 * BLOCKS, 8 + 3 * BLOCKS)
_HEAD_BIAS, _OUT_BIAS = _GATE_BIAS + 2 * BLOCKS, _GATE_BIAS + 2 * BLOCKS + 1

Matrices = tuple[NumpyArray, ...]
"""One for each of `shapes`."""


def shapes(pixels: int) -> dict[str, tuple[int, int]]:
    """[outputs, inputs] of each matrix, in the order in which the flat weights hold them."""
    found = {"map": (PLACE, pixels), "first": (CHANNELS, _PATCH)}
    for block in range(BLOCKS):
        found[f"gate {block}"] = (2 * CHANNELS, _NEIGHBOURS)
        found[f"gate {block} place"] = (2 * CHANNELS, PLACE)
        found[f"mix {block}"] = (CHANNELS, CHANNELS)
    found |= {"head": (HEAD, CHANNELS), "head place": (HEAD, PLACE), "out": (LEVELS, HEAD)}
    layers = [name for name in found if not name.endswith(("map", "place"))]
    return found | {f"{name} bias": (1, found[name][0]) for name in layers}


class Activations(NamedTuple):
    """A frame's latest rows, each at its number modulo `_KEPT`. Arrays end in [columns, channels]."""

    patches: NumpyArray
    hidden: NumpyArray  # [row, depth]: before each block and after the last, with zeros at both sides
    windows: NumpyArray  # a view of that, in which each column also holds the two after it
    gates: NumpyArray  # [row, block, 3]: tanh, sigmoid and their product
    rectified: NumpyArray  # this and the rest are of one row
    head: NumpyArray
    probabilities: NumpyArray


class Band(NamedTuple):
    """One thread's memory."""

    scored: Activations
    rescored: Activations
    grads: Activations
    gradient: Matrices
    map_grad: NumpyArray  # [row, column, channel]
    zeros: NumpyArray
    ones: NumpyArray


def new_band(gradient: Matrices, height: int, width: int) -> Band:
    def zeros(*shape: int) -> NumpyArray:
        return aligned_zeros(shape, np.float32)

    def activations() -> Activations:
        hidden = zeros(_KEPT, BLOCKS + 1, width + 2, CHANNELS)
        return Activations(
            patches=zeros(_KEPT, width, _PATCH),
            hidden=hidden,
            windows=as_strided(hidden, (_KEPT, BLOCKS, width, _ABOVE), hidden.strides),
            gates=zeros(_KEPT, BLOCKS, 3, width, CHANNELS),
            rectified=zeros(width, CHANNELS),
            head=zeros(width, HEAD),
            probabilities=zeros(width, LEVELS),
        )

    rest = zeros(height, width, PLACE), zeros(1, HEAD), zeros(1, width) + 1
    return Band(activations(), activations(), activations(), gradient, *rest)


@bare_kernel
def run_bands(
    worker: int,
    workers: int,
    bands: tuple[Band, ...],
    weights: Matrices,
    transposed: Matrices,
    frames: NumpyArray,
    frame: int,
    rescore: bool,
    log_probs: NumpyArray,
) -> None:
    """Score `frames[frame]`, and find the gradient of its −log ρ.

    With `rescore`, also score the frame before it again, which needs the same weights. Frames are levels
    with a border of `REACH` zeros above and at the sides. `log_probs` is [before or after, frame, band].
    """
    height = frames.shape[1] - REACH
    cut = min((height + BLOCKS) // 2, height)
    for index in range(worker, BANDS, workers):
        band = bands[index]
        first, end = (cut, height) if index else (0, cut)
        top = max(first - BLOCKS, 0)  # each block looks one row further up
        for array in (band.scored.hidden, band.rescored.hidden):
            _clear(array.reshape(-1))
        for matrix in band.gradient:
            _clear(matrix.reshape(-1))
        _clear(band.map_grad.reshape(-1))
        before = after = 0.0
        for row in range(top, end + BLOCKS):
            if row < end:
                log_prob = _forward(band.scored, weights, transposed, frames[frame], row, row >= first)
                before += log_prob
                if rescore and _sees_the_same(frames[frame - 1], frames[frame], row):
                    _copy(band.rescored.hidden[row % _KEPT], band.scored.hidden[row % _KEPT])
                elif rescore:
                    log_prob = _forward(
                        band.rescored, weights, transposed, frames[frame - 1], row, row >= first
                    )
                after += log_prob
                _clear(band.grads.hidden[row % _KEPT].reshape(-1))
            if first <= row < end:
                _head_backward(band, weights, transposed, frames[frame], row)
            # A layer's gradient in a row is whole once the layer after it has been through the row below.
            for lag in range(BLOCKS):
                if top <= row - lag < end:
                    _block_backward(band, weights, transposed, BLOCKS - 1 - lag, row - lag)
            if row - BLOCKS >= top:
                grad = band.grads.hidden[(row - BLOCKS) % _KEPT, 0, 1:-1]
                _add_to(band.gradient[_FIRST], grad.T, band.scored.patches[(row - BLOCKS) % _KEPT])
                _add_to(band.gradient[_FIRST_BIAS], band.ones, grad)
        transpose(band.map_grad.reshape(-1, PLACE), band.gradient[_MAP])
        log_probs[0, frame, index] = before
        if rescore:
            log_probs[1, frame - 1, index] = after


@helper_kernel
def _sees_the_same(frame: NumpyArray, other: NumpyArray, row: int) -> bool:
    """Whether the frames agree in all the rows that this row's activations depend on."""
    rows = slice(max(row - BLOCKS, 0), row + REACH + 1)
    ours, theirs, differences = frame[rows].reshape(-1), other[rows].reshape(-1), np.uint8(0)
    for i in range(len(ours)):
        differences |= ours[i] ^ theirs[i]
    return not differences


@helper_kernel
def _forward(
    kept: Activations, weights: Matrices, transposed: Matrices, frame: NumpyArray, row: int, with_head: bool
) -> float:
    """The log probability of one row, or 0 without the head."""
    patches, hidden, gates = kept.patches[row % _KEPT], kept.hidden[row % _KEPT], kept.gates[row % _KEPT]
    place = _place(transposed, row, len(patches))
    for column in range(len(patches)):
        for tap in range(_PATCH):
            patches[column, tap] = frame[np.uintp(row + tap // _SIDE), np.uintp(column + tap % _SIDE)]
    add_product(hidden[0, 1:-1], weights[_FIRST_BIAS], patches, transposed[_FIRST])
    for block in range(BLOCKS):
        above, beside = _neighbours(kept, block, row)
        gate, gate_place = transposed[_GATE + 3 * block], transposed[_GATE_PLACE + 3 * block]
        for half in range(2):
            out, own = gates[block, half], slice(half * CHANNELS, (half + 1) * CHANNELS)
            add_product(out, weights[_GATE_BIAS + 2 * block][:, own], place, gate_place[:, own])
            _add_to(out, above, gate[:_ABOVE, own])
            _add_to(out, beside, gate[_ABOVE:, own])
        _gate(gates[block].reshape(3, -1))
        out = hidden[block + 1, 1:-1]
        add_product(out, weights[_MIX_BIAS + 2 * block], gates[block, 2], transposed[_MIX + 3 * block])
        _add(out, hidden[block, 1:-1])
    if not with_head:
        return 0.0
    _copy(kept.rectified, hidden[BLOCKS, 1:-1])
    _rectify(kept.rectified)
    add_product(kept.head, weights[_HEAD_BIAS], place, transposed[_HEAD_PLACE])
    _add_to(kept.head, kept.rectified, transposed[_HEAD])
    _rectify(kept.head)
    add_product(kept.probabilities, weights[_OUT_BIAS], kept.head, transposed[_OUT])
    return _softmax(kept.probabilities, frame[row + REACH, REACH:])


@helper_kernel
def _head_backward(band: Band, weights: Matrices, transposed: Matrices, frame: NumpyArray, row: int) -> None:
    kept, gradient, head_grad = band.scored, band.gradient, band.grads.head
    logits_grad = kept.probabilities
    for column in range(len(logits_grad)):
        logits_grad[column, frame[row + REACH, column + REACH]] -= 1
    _add_to(gradient[_OUT], logits_grad.T, kept.head)
    _add_to(gradient[_OUT_BIAS], band.ones, logits_grad)
    add_product(head_grad, band.zeros, logits_grad, weights[_OUT])
    _rectify_backward(head_grad, kept.head)
    _add_to(gradient[_HEAD], head_grad.T, kept.rectified)
    _add_to(gradient[_HEAD_PLACE], head_grad.T, _place(transposed, row, len(head_grad)))
    _add_to(gradient[_HEAD_BIAS], band.ones, head_grad)
    _add_to(band.map_grad[row], head_grad, weights[_HEAD_PLACE])
    hidden_grad = band.grads.hidden[row % _KEPT, BLOCKS, 1:-1]
    _add_to(hidden_grad, head_grad, weights[_HEAD])
    _rectify_backward(hidden_grad, kept.rectified)


@helper_kernel
def _block_backward(band: Band, weights: Matrices, transposed: Matrices, block: int, row: int) -> None:
    gradient, hidden_grad = band.gradient, band.grads.hidden[row % _KEPT]
    gates, gates_grad = band.scored.gates[row % _KEPT, block], band.grads.gates[0, 0]
    out_grad = hidden_grad[block + 1, 1:-1]
    _add(hidden_grad[block, 1:-1], out_grad)
    _add_to(gradient[_MIX + 3 * block], out_grad.T, gates[2])
    _add_to(gradient[_MIX_BIAS + 2 * block], band.ones, out_grad)
    add_product(gates_grad[2], band.zeros, out_grad, weights[_MIX + 3 * block])
    _gate_backward(gates_grad.reshape(3, -1), gates.reshape(3, -1))
    above, beside = _neighbours(band.scored, block, row)
    above_grad, beside_grad = _neighbours(band.grads, block, row)
    gate, gate_grad = weights[_GATE + 3 * block], gradient[_GATE + 3 * block]
    for half in range(2):
        grad, own = gates_grad[half], slice(half * CHANNELS, (half + 1) * CHANNELS)
        _add_to(gate_grad[own, :_ABOVE], grad.T, above)
        _add_to(gate_grad[own, _ABOVE:], grad.T, beside)
        _add_to(gradient[_GATE_PLACE + 3 * block][own], grad.T, _place(transposed, row, len(grad)))
        _add_to(gradient[_GATE_BIAS + 2 * block][:, own], band.ones, grad)
        _add_to(above_grad, grad, gate[own, :_ABOVE])
        _add_to(beside_grad, grad, gate[own, _ABOVE:])
        _add_to(band.map_grad[row], grad, weights[_GATE_PLACE + 3 * block][own])


@inlined_kernel
def _place(transposed: Matrices, row: int, width: int) -> NumpyArray:
    return transposed[_MAP][row * width : (row + 1) * width]


@inlined_kernel
def _neighbours(kept: Activations, block: int, row: int) -> tuple[NumpyArray, NumpyArray]:
    """For each pixel of the row: the three above it, and its left one with itself."""
    return kept.windows[(row - 1) % _KEPT, block], kept.windows[row % _KEPT, block, :, : _NEIGHBOURS - _ABOVE]


@inlined_kernel
def _add_to(out: NumpyArray, a: NumpyArray, b: NumpyArray) -> None:
    add_product(out, out, a, b)


@helper_kernel
def _gate(gates: NumpyArray) -> None:
    one, two, signal, gate, gated = np.float32(1), np.float32(2), gates[0], gates[1], gates[2]
    for i in range(len(gated)):
        signal[i] = two / (one + _exp(-two * signal[i])) - one  # tanh
    for i in range(len(gated)):
        gate[i] = one / (one + _exp(-gate[i]))
        gated[i] = signal[i] * gate[i]


@helper_kernel
def _gate_backward(grads: NumpyArray, gates: NumpyArray) -> None:
    one, signal, gate = np.float32(1), gates[0], gates[1]
    signal_grad, gate_grad, gated_grad = grads[0], grads[1], grads[2]
    for i in range(len(signal)):
        shared = gated_grad[i] * gate[i]
        signal_grad[i] = shared * (one - signal[i] * signal[i])
        gate_grad[i] = shared * signal[i] * (one - gate[i])


@helper_kernel
def _softmax(logits: NumpyArray, levels: NumpyArray) -> float:
    """Turn logits into probabilities, and return the sum of the levels' log probabilities.

    The sum is in float64, since the prediction gain is a small difference of two such sums.
    """
    total, flat = 0.0, logits.reshape(-1)
    for pixel in range(len(logits)):
        largest = logits[pixel, 0]
        for level in range(1, LEVELS):
            largest = max(largest, logits[pixel, level])
        for level in range(LEVELS):
            logits[pixel, level] -= largest
        total += logits[pixel, levels[pixel]]
    for i in range(len(flat)):
        flat[i] = _exp(flat[i])
    product = 1.0
    for pixel in range(len(logits)):
        normaliser = np.float32(0)
        for level in range(LEVELS):
            normaliser += logits[pixel, level]
        inverse = np.float32(1) / normaliser
        for level in range(LEVELS):
            logits[pixel, level] *= inverse
        product *= float(normaliser)
        if product > 1e300:
            total, product = total - math.log(product), 1.0
    return total - math.log(product)


@helper_kernel
def _exp(x: np.float32) -> np.float32:
    """2ⁿ·eʳ by Taylor's series, which compiles to SIMD where `math.exp` does not.

    The limits keep products of results clear of subnormal numbers, which are slow.
    """
    x = min(max(x, np.float32(-30)), np.float32(30))
    n = np.floor(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    r, series = x - n * np.float32(math.log(2)), np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + np.float32(coefficient)
    return np.float32(series * np.int32((np.int32(n) + 127) << 23).view(np.float32))


@helper_kernel
def _rectify(values: NumpyArray) -> None:
    flat = values.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= np.float32(flat[i] > 0)  # `max` compiles to a masked store, which is slow on AMD's CPUs


@helper_kernel
def _rectify_backward(grads: NumpyArray, outputs: NumpyArray) -> None:
    flat, flat_outputs = grads.reshape(-1), outputs.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= np.float32(flat_outputs[i] > 0)


# Loops, since numba's own assignments to slices neither use SIMD nor work without allocating.
@helper_kernel
def _add(out: NumpyArray, values: NumpyArray) -> None:
    flat, source = out.reshape(-1), values.reshape(-1)
    for i in range(len(flat)):
        flat[i] += source[i]


@helper_kernel
def _copy(out: NumpyArray, values: NumpyArray) -> None:
    flat, source = out.reshape(-1), values.reshape(-1)
    for i in range(len(flat)):
        flat[i] = source[i]


@helper_kernel
def _clear(flat: NumpyArray) -> None:
    for i in range(len(flat)):
        flat[i] = 0


@helper_kernel
def transpose(matrix: NumpyArray, out: NumpyArray) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            out[column, row] = matrix[row, column]
