"""Compiling the envs' inner loops."""

from collections.abc import Callable

import numba


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    try:
        function = numba.njit(cache=True)(function)
    except RuntimeError:  # a read-only install, with no writable home to cache in either
        function = numba.njit(cache=False)(function)
    return function
