"""Network parts shared by bonuses and agents."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import nn

from explore.core.errors import limit_weights
from explore.models.convolution import Conv2d
from explore.models.linear import Linear, Output

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)
Activation = Callable[[], nn.Module]

WIDEST_LAYER = 65_536


class Conv(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0


NATURE_CONVS = (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3, 1))
"""Mnih et al. 2015, for 84×84 frames."""
SMALL_CONVS = (Conv(16, 6, 3), Conv(32, 3, 2))
"""For 42×42 frames, at about a tenth of the arithmetic."""
GRID_CONVS = (Conv(16, 3, 1), Conv(32, 3, 1))
"""For grids of a few cells a side, as in MinAtar and MiniGrid."""


def is_frame(shape: tuple[int, ...]) -> bool:
    """Whether an input of `Features` is an image large enough for convolutions."""
    return len(shape) == 3 and min(shape[1:]) >= 32


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """`layer` with orthogonal weights and no initial bias."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(
    widths: Sequence[int], activation: Activation = nn.ReLU, last_gain: float | None = None
) -> nn.Sequential:
    """Linear layers through `widths`. With `last_gain` the last is an output layer, with no activation."""
    limit_weights(sum(map(math.prod, itertools.pairwise(widths))), "width or hidden")
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=2):
        if last_gain is not None and depth == len(widths):
            layers.append(orthogonal(Output(inputs, outputs), last_gain))
        else:
            layers += [orthogonal(Linear(inputs, outputs)), activation()]
    return nn.Sequential(*layers)


class Stem(nn.Module):
    """Joins the tensors of `Features` into [B, width], passing each image through convolutions.

    An image under 32 pixels a side, such as a grid world's, has no detail to pool. It gets `grid_convs`
    instead, and by default is flattened.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        convs: Sequence[Conv] = SMALL_CONVS,
        activation: Activation = nn.ReLU,
        grid_convs: Sequence[Conv] = (),
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        self.width = 0
        for shape in shapes:
            layers: list[nn.Module] = []
            for conv in convs if is_frame(shape) else grid_convs if len(shape) == 3 else ():
                if min(shape[1:]) >= conv.kernel:
                    layers += [orthogonal(Conv2d(shape[0], *conv)), activation()]
                    shape = (
                        conv.channels,
                        *((side + 2 * conv.padding - conv.kernel) // conv.stride + 1 for side in shape[1:]),
                    )
            self.branches.append(nn.Sequential(*layers))
            self.width += math.prod(shape)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        outputs = [branch(part) for branch, part in zip(self.branches, inputs, strict=True)]
        # Flattening channels-last maps in their own order needs no copy.
        flat = [part.permute(0, 2, 3, 1).flatten(1) if part.ndim == 4 else part for part in outputs]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)


class RandomReduction(nn.Module):
    """Joins the tensors of `Features` into one short vector, through frozen random networks.

    Each image, and a vector of over 128 entries, becomes 64 numbers. A shorter vector passes as it is.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], convs: Sequence[Conv]) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        self.width = 0
        for shape in shapes:
            stem, short = Stem([shape], convs), len(shape) == 1 and shape[0] <= 128
            self.branches.append(stem if short else nn.Sequential(stem, orthogonal(Linear(stem.width, 64))))
            self.width += stem.width if short else 64
        self.requires_grad_(False)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat([branch([part]) for branch, part in zip(self.branches, inputs, strict=True)], dim=1)
