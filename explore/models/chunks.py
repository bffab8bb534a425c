"""Running a network on many rows."""

from collections.abc import Callable, Sequence

import torch

_CPU_ROWS, _GPU_ROWS = 256, 4096  # keeps a frame's activations in a CPU's cache, and peak memory small


@torch.no_grad()
def in_chunks(
    function: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]], tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """`function(tensors)`, computed a few hundred rows at a time and without gradients."""
    chunks = zip(
        *(tensor.split(_CPU_ROWS if tensor.is_cpu else _GPU_ROWS) for tensor in tensors), strict=True
    )
    return [torch.cat(parts) for parts in zip(*map(function, chunks), strict=True)]
