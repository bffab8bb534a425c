"""Compiling a kernel, and running it on several threads.

numba's own `parallel=True` takes every core, changes torch's thread count and aborts in forked
env workers. Kernels here release the GIL instead, and share one Python thread pool.
"""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core.cpu import CPUTargetOptions
from numba.extending import register_jitable

from explore.core.arrays import NumpyArray

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
# The option is private to numba. Without it a kernel is the same, only slower.
_BARE_OPTIONS = _OPTIONS | ({"_nrt": False} if hasattr(CPUTargetOptions, "_nrt") else {})

# Below about this many array elements, waking a thread costs more than it saves.
_ELEMENTS_PER_THREAD = 20_000


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Indexing is not checked, so callers validate first.

    The cache does not notice edits to helpers in other files: a kernel's helpers stay in its file.
    """
    return _compiled(function, _OPTIONS)


def bare_kernel(function: Function) -> Function:
    """A `kernel` that cannot allocate, and so counts no references: in a short inner call, that is most of the work."""
    return _compiled(function, _BARE_OPTIONS)


def helper_kernel(function: Function) -> Function:
    """A `bare_kernel` that only kernels can call. With many arguments, it compiles several times as fast."""
    return register_jitable(**_BARE_OPTIONS)(function)


def exact_kernel(function: Function) -> Function:
    """A `kernel` that rounds as it is written, for results that decide which states count as the same."""
    return _compiled(function, _OPTIONS | {"fastmath": False})


def inlined_kernel(function: Function) -> Function:
    """A helper that is compiled into each caller, where constant arguments then let its loops use SIMD."""
    return _compiled(function, _OPTIONS | {"inline": "always"})


def _compiled(function: Function, options: dict[str, Any]) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # nowhere to write a cache, as in a read-only container
        return cast(Function, numba.njit(**options)(function))


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> NumpyArray:
    """An array that starts on a cache line, so that no vector straddles two and threads' rows share none."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def run_in_threads(function: Callable[..., None], *arguments: Any, parts: int, elements: int) -> None:
    """Call `function(worker, workers, *arguments)` once per worker, on up to torch's number of threads."""
    workers = min(parts, elements // _ELEMENTS_PER_THREAD)
    if workers <= 1 or (workers := min(workers, torch.get_num_threads())) == 1:
        function(0, 1, *arguments)
        return
    others = [_pool(os.getpid()).submit(function, w, workers, *arguments) for w in range(1, workers)]
    function(0, workers, *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits the object but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"explore-{process_id}")
