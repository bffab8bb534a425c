"""Moving arrays, and dicts or tuples of them, between NumPy and torch."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from explore.core.errors import InputError

NumpyArray: TypeAlias = NDArray[Any]
Array: TypeAlias = NumpyArray | torch.Tensor
Tree: TypeAlias = Any
"""An array, or nested dicts and tuples of arrays, shaped like a space."""


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each array of `tree`, with the matching arrays of `others`."""
    if isinstance(tree, np.ndarray | torch.Tensor):  # first, since asking an abstract class is slow
        return function(tree, *others)
    if isinstance(tree, Mapping):
        return {key: map_tree(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def to_numpy(array: Any) -> NumpyArray:
    """A host array, sharing memory with `array` where it can."""
    if type(array) is np.ndarray:  # first, since asking whether it is a tensor is slow
        return array
    if isinstance(array, torch.Tensor):
        tensor: torch.Tensor = array.float() if array.dtype == torch.bfloat16 else array
        return (tensor if tensor.is_cpu and not tensor.requires_grad else tensor.detach().cpu()).numpy()
    return np.asarray(array)


def to_tensor(array: Any, device: torch.device | None = None) -> torch.Tensor:
    """A tensor on `device` (by default, where it is), sharing memory with `array` where it can."""
    if isinstance(array, torch.Tensor):
        return moved(array.detach() if array.requires_grad else array, device)
    array = np.asarray(array)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()  # torch has neither read-only nor reversed views
    return moved(torch.from_numpy(array), device)


def moved(tensor: torch.Tensor, device: torch.device | None) -> torch.Tensor:
    """An upload need not wait for the GPU's queue, since ordinary host memory is copied before it returns."""
    if device is None or tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=device.type == "cuda" and not tensor.is_pinned())


class Constants:
    """Arrays that never change, and are uploaded to each device once."""

    def __init__(self, *arrays: Array) -> None:
        self._arrays = arrays
        self._copies: dict[torch.device, list[torch.Tensor]] = {}

    def on(self, device: torch.device) -> list[torch.Tensor]:
        tensors = self._copies.get(device) or [to_tensor(array, device) for array in self._arrays]
        if not torch.compiler.is_exporting():  # whose tensors hold no values
            self._copies[device] = tensors
        return tensors


def on_host(tensor: torch.Tensor) -> bool:
    """Whether its values can be read at once. A GPU's cannot, nor can those of a model that is being exported."""
    return tensor.is_cpu and not torch.compiler.is_exporting()


def all_true(flags: Array) -> bool:
    """`flags.all()`, which takes NumPy three times as long on a small array."""
    return np.count_nonzero(flags) == flags.size if isinstance(flags, np.ndarray) else bool(flags.all())


def same_kind(result: Array, model: Array) -> Array:
    """`result` as a NumPy array, or as a tensor on `model`'s device, whichever `model` is."""
    return to_tensor(result, model.device) if isinstance(model, torch.Tensor) else to_numpy(result)


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that a `device=` argument names. "auto" is the GPU where there is one."""
    if device == "auto":
        # A child that was forked after its parent used CUDA, as an env's worker may be, cannot use it.
        forked = getattr(torch.cuda, "_is_in_bad_fork", bool)()
        return torch.device("cuda" if not forked and torch.cuda.is_available() else "cpu")
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {device!r}. Choices: auto, cpu, cuda, cuda:N.")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {device!r} is not there: torch sees {torch.cuda.device_count()} GPUs. Use cpu or auto."
        )
    return resolved
