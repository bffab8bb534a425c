"""Running networks in bfloat16, where the hardware has it."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from explore.core.errors import unknown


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
