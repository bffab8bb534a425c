"""Layers and networks that bonuses and agents share, and the precision that they run in."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from explore.core.errors import limit_weights, unknown

_LARGE = 100_000  # weights
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def runs_eagerly() -> bool:
    """Neither torch's compiler nor its tracer can follow the hand-written gradients of our layers."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


class Linear(nn.Linear):
    """On a CPU, a large float32 layer runs in oneDNN. torch's own choice, MKL, is half as fast on AMD's."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        large = self.in_features * self.out_features >= _LARGE
        large = large and input.ndim == 2 and input.dtype == torch.float32
        if large and input.is_cpu and _HAS_ONEDNN and not torch.is_autocast_enabled("cpu") and runs_eagerly():
            output: torch.Tensor = _OneDNNLinear.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
            return output
        return nn.functional.linear(input, self.weight, self.bias)


class Output(Linear):
    """A last layer, which stays float32 under bfloat16: errors and advantages are small differences of outputs."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        if self.weight.numel() >= _LARGE:  # too costly for that, so only its result is widened
            return super().forward(input).float()
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        by_inputs = _linear(grad, weight.T) if context.needs_input_grad[0] else None
        return by_inputs, _linear(grad.T, inputs.contiguous().T), grad.sum(dim=0)


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
        inputs.contiguous(), weight, bias, "none", [], ""
    )
    return output


class Conv2d(nn.Conv2d):
    """On a CPU, oneDNN finds the weights' gradient for one input channel at a tenth of its usual speed.

    That gradient is itself a convolution, of the inputs by the output's gradient, which runs at full speed.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        slow = self.in_channels == 1 and input.is_cpu and not torch.is_autocast_enabled("cpu")
        only_weights_learn = torch.is_grad_enabled() and not input.requires_grad
        if slow and input.ndim == 4 and only_weights_learn and runs_eagerly():
            output: torch.Tensor = _OfOneChannel.apply(
                input, self.weight, self.bias, self.stride, self.padding
            )  # type: ignore[no-untyped-call]
            return output
        return super().forward(input)


class _OfOneChannel(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, stride: Any, padding: Any
    ) -> torch.Tensor:
        return torch.conv2d(inputs, weight, bias, stride, padding)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        frames, weight, _, stride, padding = inputs
        context.save_for_backward(frames)
        context.geometry = weight.shape[2:], stride, padding

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        [inputs], ((height, width), stride, padding) = context.saved_tensors, context.geometry
        sums = torch.conv2d(inputs.transpose(0, 1), grad.transpose(0, 1), padding=padding, dilation=stride)
        return None, sums.transpose(0, 1)[..., :height, :width], grad.sum(dim=(0, 2, 3)), None, None


Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)
Activation = Callable[[], nn.Module]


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
                    sides = ((side + 2 * conv.padding - conv.kernel) // conv.stride + 1 for side in shape[1:])
                    shape = (conv.channels, *sides)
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
            stem = Stem([shape], convs)
            short = len(shape) == 1 and shape[0] <= 128
            self.branches.append(stem if short else nn.Sequential(stem, orthogonal(Linear(stem.width, 64))))
            self.width += stem.width if short else 64
        self.requires_grad_(False)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat([branch([part]) for branch, part in zip(self.branches, inputs, strict=True)], dim=1)


_CPU_ROWS, _GPU_ROWS = 256, 4096  # keeps a frame's activations in a CPU's cache, and peak memory small


@torch.no_grad()
def in_chunks(
    function: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]], tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """`function(tensors)`, computed a few hundred rows at a time and without gradients."""
    size = _CPU_ROWS if tensors[0].is_cpu else _GPU_ROWS
    chunks = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return [torch.cat(parts) for parts in zip(*map(function, chunks), strict=True)]


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return bool(torch.cpu._is_avx512_bf16_supported())  # all that older versions have


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """The type that hidden layers compute in. Weights, output layers and losses are always float32."""
    name = str(precision).lower()
    if name not in ("fp32", "bf16"):
        raise unknown("precision", precision, ["fp32", "bf16"])
    if name == "bf16" and not has_bf16(device):
        warnings.warn(f"This {device.type} has no bfloat16 arithmetic, so fp32 is used.", stacklevel=1)
        return torch.float32
    return torch.bfloat16 if name == "bf16" else torch.float32


def computing_in(
    dtype: torch.dtype, device: torch.device, *, cache: bool = True
) -> AbstractContextManager[Any]:
    """With `cache`, weights are converted once until the outermost autocast block ends, so none may change by then."""
    return (
        nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=cache)
    )
