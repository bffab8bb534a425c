"""The convolution of a single grey frame."""

from typing import Any

import torch
from torch import nn

from explore.models.linear import runs_eagerly


class Conv2d(nn.Conv2d):
    """On a CPU, oneDNN finds the weights' gradient for one input channel at a tenth of its usual speed.

    That gradient is itself a convolution, of the inputs by the output's gradient, which runs at full speed.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        slow = self.in_channels == 1 and input.is_cpu and not torch.is_autocast_enabled("cpu")
        if (
            slow
            and input.ndim == 4
            and torch.is_grad_enabled()
            and not input.requires_grad
            and runs_eagerly()
        ):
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
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        [inputs], ((height, width), stride, padding) = context.saved_tensors, context.geometry
        sums = torch.conv2d(inputs.transpose(0, 1), slope.transpose(0, 1), padding=padding, dilation=stride)
        return None, sums.transpose(0, 1)[..., :height, :width], slope.sum(dim=(0, 2, 3)), None, None
