"""Running a bonus under torch's default modes, whichever its caller is in."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar, cast

import torch
from torch.overrides import has_torch_function

Method = TypeVar("Method", bound=Callable[..., Any])

_BACKENDS: Any = torch.backends
_PRODUCTS = _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul
_OPERATIONS = *_PRODUCTS, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn, _BACKENDS.mkldnn.conv
_REDUCED = ("tf32", "bf16")


def in_default_modes(method: Method) -> Method:
    """`method`, run with gradients on, inference mode and autocast off, and float32 on the CPU as the default.

    float32 is not rounded to TF32. On a GPU, cuDNN is repeatable too.
    """

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if _may_round(args[0] if args else None):
            with _full_precision(), _change_of_modes() or nullcontext():
                return method(*args, **kwargs)
        if (modes := _change_of_modes()) is None:
            return method(*args, **kwargs)
        with modes:
            return method(*args, **kwargs)

    vars(wrapped)["in_default_modes"] = True
    return cast(Method, wrapped)


def on_the_host() -> AbstractContextManager[Any]:
    """Undoes `torch.set_default_device`. Only where that is needed, since it slows every call of torch."""
    return torch.device("cpu") if _has_default_device() else nullcontext()


def _has_default_device() -> bool:
    """The first test is far quicker, and fails unless some mode is set."""
    return has_torch_function((None,)) and torch.get_default_device().type != "cpu"


def _may_round(bonus: Any) -> bool:
    """cuDNN rounds by default, and an encoder of the user's may convolve anything. The rest round if told to."""
    return (
        (getattr(bonus, "tensors", False) and "cuda" in str(getattr(bonus, "device", "")))
        or _PRODUCTS[0].fp32_precision in _REDUCED
        or _PRODUCTS[1].fp32_precision in _REDUCED
        or _BACKENDS.mkldnn.conv.fp32_precision in _REDUCED
    )


def _change_of_modes() -> AbstractContextManager[Any] | None:
    """Every step comes through here, so the two usual cases, no mode and no_grad, take short cuts."""
    if (
        torch.is_inference_mode_enabled()
        or torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.get_default_dtype() != torch.float32
        or _has_default_device()
    ):
        return default_modes()
    return None if torch.is_grad_enabled() else torch.enable_grad()


@contextmanager
def default_modes() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(on_the_host())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            # The caller's block would keep the converted weights of any block inside it, long after they changed.
            stack.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def _full_precision() -> Iterator[None]:
    """TF32's rounding depends on the batch size, and would make a remembered state look new."""
    cudnn = _BACKENDS.cudnn
    before = [operation.fp32_precision for operation in _OPERATIONS]
    with ExitStack() as stack:
        stack.callback(_set_precisions, before)
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        cudnn.deterministic = True
        # torch raises on reading an older switch that disagrees with the newer ones, so both kinds are turned off.
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                stack.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (products := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
        for operation in _OPERATIONS:
            if operation.fp32_precision in _REDUCED:
                operation.fp32_precision = "ieee"
        yield


def _set_precisions(precisions: list[str]) -> None:
    """With "none", an operation follows the wider switches again, which is tried first."""
    for operation, precision in zip(_OPERATIONS, precisions, strict=True):
        for value in ("none", precision):
            if operation.fp32_precision != precision:
                operation.fp32_precision = value
