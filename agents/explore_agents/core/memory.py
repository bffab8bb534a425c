"""Memory: refusing sizes that the machine cannot hold, and keeping what is freed for the next minibatch."""

import ctypes
import functools
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from explore.core.errors import InputError


def require_memory(needed: int, setting: str, value: int, device: torch.device) -> None:
    """Refuse a `value` of `setting` that takes `needed` bytes, if fewer are free."""
    if needed > _free_bytes(device):  # a dropped agent may still hold its memory, and then torch's cache does
        gc.collect()
        torch.cuda.empty_cache()
    if needed > (free := _free_bytes(device)):
        raise InputError(
            f"A {setting} of {value:,} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of "
            f"{device.type} memory is free. Set {setting} below {value * free // needed:,}."
        )


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turn an allocation that fails into an `InputError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            cause = str(error).partition("\n")[0]
            raise InputError(f"There is not enough memory for these sizes. Lower them. {cause}") from error
        raise


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc keep up to 512 MB that it would hand back to the system. This holds for the whole process.

    A network for frames frees tens of megabytes after each minibatch, and faulting them in again takes a
    sixth of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
