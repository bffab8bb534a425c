"""One run across processes: their envs joined into one, and their gradients summed."""

import atexit
import functools
import importlib
import io
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import distributed

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.errors import InputError
from explore.core.state import State
from explore.networks.training import Adam
from explore.wrappers.base import find_wrapper

Value = TypeVar("Value")


class RankLost(ConnectionError):
    """Another rank has ended, and the cause is in its output."""


@contextmanager
def _exchange() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo raises a plain one
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise RankLost(f"Rank {distributed.get_rank()} stops, because another rank has.") from error
        raise


class Ranks(NamedTuple):
    """This process's place among all. The default is a process on its own."""

    rank: int = 0
    size: int = 1

    def all_gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            with _exchange():
                distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: Any = None) -> Any:
        """What rank 0 passed."""
        values = [value]
        if self.size > 1:
            with _exchange():
                distributed.broadcast_object_list(values)
        return values[0]

    def broadcast_state(self, state: State | None = None) -> State:
        """The same for a state, whose uint64 tensors plain pickle cannot read back."""
        torch.save(state, packed := io.BytesIO())
        return dict(torch.load(io.BytesIO(self.broadcast(packed.getvalue())), weights_only=True))

    @torch.no_grad()
    def all_reduce(self, tensors: Sequence[torch.Tensor], weight: float) -> list[torch.Tensor]:
        """Each tensor's weighted sum over the ranks, in one exchange."""
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _exchange():
            group = _fastest_group(self, weakref.ref(distributed.group.WORLD), flat.device)
            distributed.all_reduce(flat.mul_(weight), group=group)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def minimize(
        self, optimiser: Adam, loss: torch.Tensor, terms: torch.Tensor, share: float
    ) -> torch.Tensor:
        """One optimiser step on the gradients of all ranks, each weighted by its `share`. Returns the mean `terms`."""
        gradients = list(torch.autograd.grad(loss, optimiser.parameters, materialize_grads=True))
        if self.size > 1:
            *gradients, terms = self.all_reduce([*gradients, terms], share)
        optimiser.step(gradients)
        return terms


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """The ranks that torchrun started, connected; otherwise this process alone."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    from torch.distributed.elastic.multiprocessing.errors import get_error_handler

    connected = distributed.is_initialized()
    ranks = _connect()
    try:
        yield ranks
    except Exception as error:
        if not isinstance(error, RankLost):  # torchrun's own report comes last, and then ends with the cause
            get_error_handler().record_exception(error)
        raise
    finally:
        if not connected:
            _disconnect()


def _connect() -> Ranks:
    if not distributed.is_initialized():
        if "RANK" not in os.environ:
            raise InputError("Start this program with torchrun, or call init_process_group first.")
        gpus = torch.cuda.device_count()
        if gpus:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        # torch.compile imports this, and its default arguments would hold on to a group that exists by then.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("gloo")
        atexit.register(_disconnect)
    return Ranks(distributed.get_rank(), distributed.get_world_size())


def _disconnect() -> None:
    """gloo's threads run until nothing refers to their group, and can abort a Python that is shutting down."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


@functools.lru_cache(1)
def _fastest_group(ranks: Ranks, world: weakref.ref[Any], device: torch.device) -> Any:
    """NCCL's group if every rank has NCCL and a GPU to itself, and otherwise None. All ranks decide alike.

    `world` renews the cache for a new default group. It is weak so that `_disconnect` can free the group.
    """
    usable = device.type == "cuda" and distributed.is_nccl_available()
    gpus = ranks.all_gather(str(torch.cuda.get_device_properties(device).uuid) if usable else None)
    return distributed.new_group(backend="nccl") if len(set(gpus) - {None}) == ranks.size else None


class AcrossRanks(VectorWrapper):
    """The vector envs of all ranks as one, in rank order. Each rank steps its own and sees all.

    So whatever counts or normalises on top of it holds the same state on every rank.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(env, VectorEnv):
            raise InputError(f"AcrossRanks takes a gymnasium VectorEnv, not {env!r}.")
        if find_wrapper(env) is not None:
            raise InputError(
                "A bonus inside AcrossRanks would count one rank's states alone. Put it outside."
            )
        super().__init__(env)
        self.ranks = _connect()
        if len(set(sizes := self.ranks.all_gather(env.num_envs))) > 1:
            raise InputError(f"Every rank needs the same number of envs, and they have {sizes}.")
        self._own = slice(self.ranks.rank * env.num_envs, (self.ranks.rank + 1) * env.num_envs)
        self.observation_space = batch_space(env.single_observation_space, self.num_envs)
        self.action_space = batch_space(env.single_action_space, self.num_envs)

    @property
    def num_envs(self) -> int:  # type: ignore[override]
        return self.env.num_envs * self.ranks.size

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if options is not None and "reset_mask" in options:
            raise InputError(
                "AcrossRanks needs envs that reset themselves: same-step or next-step autoreset."
            )
        if seed is not None:
            seed = seed + self._own.start if isinstance(seed, int) else seed[self._own]
        return self._joined(self.env.reset(seed=seed, options=options))

    def step(self, actions: Tree) -> Any:
        return self._joined(self.env.step(map_tree(lambda rows: rows[self._own], actions)))

    def _joined(self, own: tuple[Any, ...]) -> tuple[Any, ...]:
        *batches, infos = zip(*self.ranks.all_gather(own), strict=True)
        return *map(_join_batches, batches), _join_infos(infos)


def ranks_of(env: VectorEnv[Any, Any, Any]) -> Ranks:
    while isinstance(env, VectorWrapper) and not isinstance(env, AcrossRanks):
        env = env.env
    return env.ranks if isinstance(env, AcrossRanks) else Ranks()


def _join_batches(batches: Sequence[Tree]) -> Tree:
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: _join_batches([batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple) and all(isinstance(part, str) for part in first):  # one text for each env
        return sum(batches, ())
    if isinstance(first, tuple):
        return tuple(map(_join_batches, zip(*batches, strict=True)))
    return np.concatenate(batches)


def _join_infos(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A rank that lacks a key gets zeros, which in the key's mask mean "absent"."""
    joined: dict[str, Any] = {}
    for key, example in {key: value for info in infos for key, value in info.items()}.items():
        if isinstance(example, Mapping):
            joined[key] = _join_infos([info.get(key, {}) for info in infos])
        elif isinstance(example, np.ndarray) and example.ndim:
            blank: NumpyArray = np.zeros_like(example)
            joined[key] = np.concatenate([info.get(key, blank) for info in infos])
    return joined
