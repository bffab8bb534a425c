"""Running a bonus under torch's default modes, whichever its caller is in."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])


def in_default_modes(method: Method) -> Method:
    """`method`, run with gradients on, inference mode and autocast off, and float32 as the default dtype."""

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return call_in_default_modes(method, *args, **kwargs)

    vars(wrapped)["in_default_modes"] = True
    return cast(Method, wrapped)


def call_in_default_modes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # Every step comes through here, so the two usual cases take short cuts.
    if (
        torch.is_inference_mode_enabled()
        or torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.get_default_dtype() != torch.float32
    ):
        with _default_modes():
            return function(*args, **kwargs)
    if torch.is_grad_enabled():
        return function(*args, **kwargs)
    with torch.enable_grad():
        return function(*args, **kwargs)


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
