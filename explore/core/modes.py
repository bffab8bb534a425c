"""Running a bonus under torch's default modes, whichever its caller is in."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])


def in_default_modes(method: Method) -> Method:
    """`method`, run with gradients on, inference mode and autocast off, and float32 as the default dtype.

    For a bonus with convolutions, cuDNN is exact and repeatable too.
    """

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if args and getattr(args[0], "_convolves", False):
            with _exact_cudnn(), _change_of_modes() or nullcontext():
                return method(*args, **kwargs)
        if (modes := _change_of_modes()) is None:
            return method(*args, **kwargs)
        with modes:
            return method(*args, **kwargs)

    vars(wrapped)["in_default_modes"] = True
    return cast(Method, wrapped)


def _change_of_modes() -> AbstractContextManager[Any] | None:
    """Every step comes through here, so the two usual cases, no mode and no_grad, take short cuts."""
    if (
        torch.is_inference_mode_enabled()
        or torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.get_default_dtype() != torch.float32
    ):
        return _default_modes()
    return None if torch.is_grad_enabled() else torch.enable_grad()


@contextmanager
def _default_modes() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            # The caller's block would keep the converted weights of any block inside it, long after they changed.
            stack.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def _exact_cudnn() -> Iterator[None]:
    """TF32's rounding depends on the batch size, and would make a remembered state look new."""
    cudnn: Any = torch.backends.cudnn
    # Any other pair is the caller's own choice, and torch then refuses `allow_tf32`.
    tf32, deterministic = cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "tf32", cudnn.deterministic
    cudnn.deterministic = True
    if tf32:
        cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.deterministic = deterministic
        if tf32:
            cudnn.allow_tf32 = True
