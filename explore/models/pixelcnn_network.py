"""A small gated PixelCNN (van den Oord et al. 2016), as matrix products.

A 7×7 convolution that skips its centre feeds two residual blocks, each a causal 3×3 convolution, a
tanh·sigmoid gate and a 1×1 mix; a two-layer head gives 8 logits. A learned map of the position enters each
block and the head. A convolution gathers only the neighbours that come before a pixel in reading order,
so no weight is spent on a mask. The backward pass is written out, since for one frame autograd's
bookkeeping costs as much as the arithmetic.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from explore.spaces.symbols import LEVELS

CHANNELS, HEAD, PLACE, BLOCKS = 16, 64, 4, 2
FIRST_TAPS = [(row, column) for row in range(-3, 1) for column in range(-3, 4) if (row, column) < (0, 0)]
BLOCK_TAPS = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 0)]

Weights = dict[str, torch.Tensor]


class Block(NamedTuple):
    neighbours: torch.Tensor  # [pixels, taps × channels]
    signal: torch.Tensor  # [channels, pixels], as are the rest
    gate: torch.Tensor
    gated: torch.Tensor


class Pass(NamedTuple):
    """What `backward` needs of a forward pass."""

    patches: torch.Tensor
    blocks: list[Block]
    rectified: torch.Tensor
    head: torch.Tensor
    log_probs: torch.Tensor
    """[8, pixels]"""


class Network:
    """The network for frames of one size, as a function of its weights."""

    def __init__(self, height: int, width: int, device: torch.device) -> None:
        self.pixels = pixels = height * width
        self._first, self._block = (
            _neighbours(taps, height, width, device) for taps in (FIRST_TAPS, BLOCK_TAPS)
        )
        # For each pixel, the rows of a [pixels × taps] table in which it is the neighbour.
        followers = _neighbours([(-row, -column) for row, column in BLOCK_TAPS], height, width, device)
        self._sources = followers.view(pixels, -1) * len(BLOCK_TAPS) + torch.arange(
            len(BLOCK_TAPS), device=device
        )
        self.shapes = {"map": (PLACE, pixels), "first": (CHANNELS, len(FIRST_TAPS))}
        for block in range(BLOCKS):
            self.shapes[f"gate {block}"] = (2 * CHANNELS, len(BLOCK_TAPS) * CHANNELS)
            self.shapes[f"gate {block} place"] = (2 * CHANNELS, PLACE)
            self.shapes[f"mix {block}"] = (CHANNELS, CHANNELS)
        self.shapes |= {"head": (HEAD, CHANNELS), "head place": (HEAD, PLACE), "out": (LEVELS, HEAD)}
        layers = [name for name in self.shapes if not name.endswith(("map", "place"))]
        self.shapes |= {f"{name} bias": (self.shapes[name][0], 1) for name in layers}

    def initial_weights(self, random: np.random.Generator) -> torch.Tensor:
        """All weights as one flat tensor."""
        parts = []
        for name, shape in self.shapes.items():
            bound = 0.0 if name.endswith("bias") else 1.0 if name == "map" else 1 / math.sqrt(shape[1])
            parts.append(random.uniform(-bound, bound, shape).ravel())
        return torch.tensor(np.concatenate(parts), dtype=torch.float32)

    def named(self, flat: torch.Tensor) -> Weights:
        """Views of a flat tensor, by layer."""
        parts = flat.split([math.prod(shape) for shape in self.shapes.values()])
        return {
            name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def patches(self, levels: torch.Tensor) -> torch.Tensor:
        """Levels [pixels] to the first layer's inputs, which no weight changes."""
        return (
            torch.nn.functional.pad(levels.float(), (0, 1)).index_select(0, self._first).view(self.pixels, -1)
        )

    def forward(self, weights: Weights, patches: torch.Tensor) -> Pass:
        padded = patches.new_zeros(
            (self.pixels + 1, CHANNELS)
        )  # the last row stands for all that is off the image
        hidden = torch.addmm(weights["first bias"].T, patches, weights["first"].T, out=padded[:-1])
        blocks = []
        for block in range(BLOCKS):
            neighbours = padded.index_select(0, self._block).view(self.pixels, -1)
            signal, gate = _placed(weights, f"gate {block}", neighbours).chunk(2)
            # tanh(x) = 2·sigmoid(2x) − 1, which torch computes several times as fast.
            gated = signal.mul_(2).sigmoid_().mul_(2).sub_(1) * gate.sigmoid_()
            hidden.addmm_(gated.T, weights[f"mix {block}"].T).add_(weights[f"mix {block} bias"].T)
            blocks.append(Block(neighbours, signal, gate, gated))
        head = _placed(weights, "head", hidden.relu_()).relu_()
        logits = torch.addmm(weights["out bias"], weights["out"], head)
        return Pass(patches, blocks, hidden, head, logits.log_softmax(dim=0))

    def backward(self, weights: Weights, done: Pass, levels: torch.Tensor, gradient: Weights) -> None:
        """Fill `gradient` with that of −log ρ(frame)."""

        def note(name: str, slope: torch.Tensor, inputs: torch.Tensor) -> None:
            torch.mm(slope, inputs, out=gradient[name])
            torch.sum(slope, dim=1, keepdim=True, out=gradient[f"{name} bias"])
            if f"{name} place" in weights:
                torch.mm(slope, weights["map"].T, out=gradient[f"{name} place"])
                gradient["map"].addmm_(weights[f"{name} place"].T, slope)

        gradient["map"].zero_()
        slope = done.log_probs.exp()
        slope.scatter_add_(0, levels[None], slope.new_full((1, self.pixels), -1))
        note("out", slope, done.head.T)
        slope = _where_positive(weights["out"].T @ slope, done.head)
        note("head", slope, done.rectified)
        at_hidden = _where_positive(slope.T @ weights["head"], done.rectified)
        padded = slope.new_zeros((self.pixels + 1, len(BLOCK_TAPS), CHANNELS))
        for block, kept in reversed(list(enumerate(done.blocks))):
            note(f"mix {block}", at_hidden.T, kept.gated.T)
            at_gated = weights[f"mix {block}"].T @ at_hidden.T
            slope = at_gated.new_empty((2 * CHANNELS, self.pixels))
            torch.ops.aten.tanh_backward(at_gated * kept.gate, kept.signal, grad_input=slope[:CHANNELS])
            torch.ops.aten.sigmoid_backward(
                at_gated.mul_(kept.signal), kept.gate, grad_input=slope[CHANNELS:]
            )
            note(f"gate {block}", slope, kept.neighbours)
            torch.mm(slope.T, weights[f"gate {block}"], out=padded[:-1].flatten(1))
            at_hidden += torch.nn.functional.embedding_bag(self._sources, padded.flatten(0, 1), mode="sum")
        note("first", at_hidden.T, done.patches)


def _placed(weights: Weights, name: str, inputs: torch.Tensor) -> torch.Tensor:
    """A layer that also sees the position: [pixels, inputs] to [outputs, pixels]."""
    return torch.addmm(weights[f"{name} bias"], weights[f"{name} place"], weights["map"]).addmm_(
        weights[name], inputs.T
    )


def _where_positive(slope: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """The slope before a ReLU, from the slope after it."""
    before: torch.Tensor = torch.ops.aten.threshold_backward(slope, outputs, 0)
    return before


def _neighbours(taps: list[tuple[int, int]], height: int, width: int, device: torch.device) -> torch.Tensor:
    """[pixels × taps]: the pixel at each offset from each pixel, or the number of pixels if it is off the image."""
    rows, columns = np.indices((height, width)).reshape(2, -1, 1) + np.transpose(taps)[:, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return torch.tensor(np.where(inside, rows * width + columns, height * width).ravel(), device=device)
