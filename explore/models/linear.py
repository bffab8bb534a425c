"""Fully connected layers."""

from typing import Any

import torch
from torch import nn

_LARGE = 1 << 17  # weights
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)  # private


def runs_eagerly() -> bool:
    """Neither torch's compiler nor its tracer can follow the hand-written gradients of our layers."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


class Linear(nn.Linear):
    """On a CPU, a large float32 layer runs in oneDNN. torch's own choice, MKL, is half as fast on AMD's."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        large = (
            self.in_features * self.out_features >= _LARGE
            and input.ndim == 2
            and input.dtype == torch.float32
        )
        if large and input.is_cpu and _HAS_ONEDNN and not torch.is_autocast_enabled("cpu") and runs_eagerly():
            output: torch.Tensor = _OneDNNLinear.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
            return output
        return nn.functional.linear(input, self.weight, self.bias)


class Output(Linear):
    """A last layer, which stays float32 under bfloat16: errors and advantages are small differences of outputs."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        if (
            self.in_features * self.out_features >= _LARGE
        ):  # too costly for that, so only its result is widened
            return super().forward(input).float()
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        by_inputs = _linear(slope, weight.T) if context.needs_input_grad[0] else None
        return by_inputs, _linear(slope.T, inputs.contiguous().T), slope.sum(dim=0)


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
        inputs.contiguous(), weight, bias, "none", [], ""
    )
    return output
