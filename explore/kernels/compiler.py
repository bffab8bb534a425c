"""Compiling a kernel, and running it on several threads.

numba's own `parallel=True` takes every core, changes torch's thread count and aborts in forked
env workers. Kernels here release the GIL instead, and share one Python thread pool.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# Below about this many array elements, waking a thread costs more than it saves.
_ELEMENTS_PER_THREAD = 20_000


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Indexing is not checked, so callers validate first.

    The cache does not notice edits to helpers in other files: a kernel's helpers stay in its file.
    """
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


def run_in_threads(function: Callable[..., None], *arguments: Any, parts: int, elements: int) -> None:
    """Call `function(worker, workers, *arguments)` once per worker, on up to torch's number of threads."""
    workers = max(1, min(torch.get_num_threads(), parts, elements // _ELEMENTS_PER_THREAD))
    others = [_pool(os.getpid()).submit(function, w, workers, *arguments) for w in range(1, workers)]
    function(0, workers, *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits the object but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"explore-{process_id}")
