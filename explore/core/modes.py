"""Running a bonus under torch's default modes, whichever its caller is in."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])


def in_default_modes(method: Method) -> Method:
    """`method`, run with gradients on, inference mode and autocast off, and float32 as the default dtype."""

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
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
