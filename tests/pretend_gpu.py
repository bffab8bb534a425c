"""A stand-in for a GPU, so that a machine without one still tests where tensors are and when the host waits.

Tensors stay in host memory, but those moved to "cuda" are marked. As on a real GPU, they cannot be mixed
with unmarked ones or read by NumPy. This shows nothing about CUDA's kernels, its numerics or its speed.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
_READS = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.nonzero)
_SIZED_BY_THE_DATA = (Tensor.unique, torch.unique, torch.nonzero, Tensor.masked_select, torch.masked_select)
_MAY_MIX = (
    Tensor.copy_,
    Tensor.__deepcopy__,
    Tensor.__getitem__,
    Tensor.data.__set__,
    torch._has_compatible_shallow_copy_type,
)


def on_gpu(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "on_gpu", False)


def _marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_gpu = True
    return result


def _drawing_on(generator, function, *args, **kwargs):
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        result = function(*args, **kwargs)
        generator.set_state(torch.get_rng_state())
    return result


class PretendGPU(TorchFunctionMode):
    waits = 0
    """Times that the host has read from the device."""
    uploaded_bytes = largest_download = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(on_gpu, tensors))
        if there and getattr(function, "__name__", "") == "__get__":
            for name, answer in (("device", CUDA), ("is_cuda", True), ("is_cpu", False)):
                if function == getattr(Tensor, name).__get__:
                    return answer
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._move(function, *args, **kwargs)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        elif there:
            if function in (Tensor.numpy, Tensor.__array__):
                raise TypeError("can't convert a cuda tensor to numpy")
            if function not in _MAY_MIX and any(tensor.ndim and not on_gpu(tensor) for tensor in tensors):
                raise RuntimeError(f"{function} was given tensors on two devices")
            if function is Tensor.__getitem__ and not on_gpu(args[0]):
                raise RuntimeError("a host tensor was indexed by a cuda one")
            masked = function is Tensor.__getitem__ and any(
                isinstance(index, Tensor) and index.dtype == torch.bool for index in tree_leaves(args[1])
            )
            self.waits += function in _READS or function in _SIZED_BY_THE_DATA or masked
        if there and function is torch.nn.functional.dropout:
            return _marked(_drawing_on(torch.cuda.default_generators[0], function, *args, **kwargs))
        result = function(*args, **kwargs)
        return _marked(result) if there and function is not Tensor.copy_ else result

    def _move(self, function, tensor, *args, copy=False, **kwargs):
        args = {Tensor.cpu: (CPU,), Tensor.cuda: (CUDA,)}.get(function, args)
        device, dtype, _, layout = (
            torch._C._nn._parse_to(*args, **kwargs) if any(args) or kwargs else (None,) * 4
        )
        source = on_gpu(tensor)
        target = source if device is None else device.type == "cuda"
        self.waits += source and not target
        self.largest_download = max(self.largest_download, tensor.nbytes * (source and not target))
        self.uploaded_bytes += tensor.nbytes * (target and not source)
        options = {"memory_format": layout} if layout else {}
        result = tensor.to(dtype or tensor.dtype, copy=copy or source != target, **options)
        return _marked(result) if target else result


class Launches(TorchDispatchMode):
    """Counts the operations that torch runs inside it: backward passes and the host's too, but not views."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


@contextlib.contextmanager
def pretend_gpu():
    patches = {
        "device_count": lambda: 1,
        "mem_get_info": lambda _: (8 << 30,) * 2,
        "device_of": contextlib.nullcontext,
        "empty_cache": lambda: None,
        "is_initialized": lambda: True,
        "default_generators": (torch.Generator(),),
    }
    with mock.patch.multiple(torch.cuda, **patches), PretendGPU() as gpu:
        yield gpu
