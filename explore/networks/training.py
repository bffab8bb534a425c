"""Fitting a bonus's networks on the rows that it has seen: the optimiser, the rows, and the loop."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.optim.adam import adam

from explore.core.arrays import NumpyArray, to_tensor
from explore.core.bonus import Bonus
from explore.core.options import Count
from explore.core.ring import Ring
from explore.core.seeding import generator
from explore.core.state import State, Stateful, snapshot
from explore.networks.layers import computing_in, resolve_precision

# These are private. The public calls reach the same kernels, but take three times as long on a small network.
_HAS_KERNELS = hasattr(torch, "_fused_adam_") and hasattr(torch, "_foreach_norm")


class Adam(Stateful):
    """The same steps as `torch.optim.Adam(fused=True)` after `clip_grad_norm_`.

    Those two would add a tenth to DQN's time on CartPole, and the first imports torch's compiler,
    which takes seconds. The learning rate is a setting, and not part of the state.
    """

    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        learning_rate: float,
        epsilon: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.learning_rate, self._epsilon, self._max_grad_norm = learning_rate, epsilon, max_grad_norm
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._mean_squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = self.parameters[0].new_zeros(())

    def minimize(self, loss: torch.Tensor) -> None:
        self.step(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def step(self, gradients: Iterable[torch.Tensor]) -> None:
        # The kernel pairs entries by their place in memory.
        laid_out = [
            gradient
            if gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for gradient, parameter in zip(gradients, self.parameters, strict=True)
        ]
        excess = None
        if self._max_grad_norm is not None:
            norms = (
                torch._foreach_norm(laid_out) if _HAS_KERNELS else [gradient.norm() for gradient in laid_out]
            )
            excess = torch.linalg.vector_norm(torch.stack(norms)).div_(self._max_grad_norm).clamp_(min=1)
        self._steps.add_(1)
        # The public call adds its own 1.
        steps = [self._steps if _HAS_KERNELS else self._steps - 1 for _ in laid_out]
        (torch._fused_adam_ if _HAS_KERNELS else functools.partial(adam, fused=True))(
            self.parameters,
            laid_out,
            self._means,
            self._mean_squares,
            [],
            steps,
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    def state_dict(self) -> State:
        return {name: snapshot(tensors) for name, tensors in self._tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, tensors in self._tensors().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved.view(tensor.shape))

    def _tensors(self) -> dict[str, list[torch.Tensor]]:
        return {"means": self._means, "mean_squares": self._mean_squares, "steps": [self._steps]}


# torch can neither select from nor unpickle its wider unsigned types.
_KEPT_AS = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.float64}


def split_evenly(rows: NumpyArray, most: int) -> list[NumpyArray]:
    return np.array_split(rows, -(-len(rows) // most))


class RowBuffer(Stateful):
    """Copies of the newest `capacity` rows of several tensors. Memory is taken as it is needed."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self._device = device
        self._columns: list[Ring] = []

    def __len__(self) -> int:
        return len(self._columns[0]) if self._columns else 0

    def add(self, tensors: Sequence[torch.Tensor]) -> None:
        self._columns = self._columns or [self._ring_for(tensor) for tensor in tensors]
        for column, tensor in zip(self._columns, tensors, strict=True):
            column.append(tensor)

    def clear(self) -> None:
        for column in self._columns:
            column.start = column.end = 0

    def rows(self) -> list[torch.Tensor]:
        """A view of each column. Writing to it changes the buffer."""
        return [column.slots[: len(column)] for column in self._columns]

    def slots_in_order(self) -> NumpyArray:
        """Where in `rows` each is, from the oldest to the newest."""
        return np.arange(self._columns[0].start, self._columns[0].end) % self.capacity

    def chunks(self, size: int) -> Iterator[list[torch.Tensor]]:
        """The same, `size` rows at a time."""
        for start in range(0, len(self), size):
            yield [column[start : start + size] for column in self.rows()]

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[list[torch.Tensor]]:
        """Every row once, in minibatches of nearly equal length, at most `size`."""
        for rows in split_evenly(rng.permutation(len(self)), size):
            yield self.take(rows)

    def sample(self, size: int, rng: np.random.Generator) -> list[torch.Tensor]:
        return self.take(rng.integers(len(self), size=size))

    def state_dict(self) -> dict[str, Any]:
        columns = [column.to("cpu", copy=True) for column in self.rows() if len(column)]
        return {"columns": columns, "added": self._columns[0].end if columns else 0}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["columns"] and len(state["columns"][0]) != min(state["added"], self.capacity):
            raise ValueError(f"it was saved with another buffer size than {self.capacity}")
        self._columns = []
        self.add(state["columns"])  # they were saved slot by slot, and come back so
        for column in self._columns:
            column.start = state["added"] - len(column)
            column.end = state["added"]

    def take(self, rows: Any) -> list[torch.Tensor]:
        index = to_tensor(rows, self._device)
        return [column.slots.index_select(0, index) for column in self._columns]

    def _ring_for(self, tensor: torch.Tensor) -> Ring:
        dtype = _KEPT_AS.get(tensor.dtype, tensor.dtype)
        return Ring(self.capacity, tensor.shape[1:], dtype, self._device, grows=True)


Rows = Sequence[torch.Tensor]
Losses = Callable[[Rows], dict[str, torch.Tensor]]
"""From a minibatch to the named terms whose sum is minimised."""

BatchSize = Annotated[Count, Field(le=1_000_000)]
Epochs = Annotated[Count, Field(le=10_000)]

TRAINER_STATE = ("trainer.buffer", "trainer.random", "trainer.optimiser")
"""For the `stateful` of a bonus that keeps one as `self.trainer`."""
POOL_STATE = (*TRAINER_STATE, "trainer.pool")


class Trainer:
    """A bonus adds rows to `buffer` as it visits steps, and calls `fit` when it is updated.

    Args:
        batch_size: rows per optimiser step.
        epochs: passes over the new rows per update.
        buffer_size: the most rows kept between updates; the oldest are dropped.
        pool_size: if set, minibatches are drawn from this many past rows, and not from the new ones alone.
        precision: "bf16" runs hidden layers in bfloat16.
    """

    _gives_tensors = False

    def __init__(
        self,
        bonus: Bonus,
        module: nn.Module,
        learning_rate: float,
        batch_size: int = 256,
        epochs: int = 1,
        buffer_size: int = 32_768,
        pool_size: int = 0,
        *,
        precision: str = "fp32",
    ) -> None:
        self.batch_size, self.epochs, self.device = batch_size, epochs, bonus.device
        self.dtype = resolve_precision(precision, self.device)
        self.buffer, self.pool = RowBuffer(buffer_size, self.device), RowBuffer(pool_size, self.device)
        self.random = generator(bonus.seed, "minibatches")
        self.optimiser = Adam(module.to(self.device).parameters(), learning_rate)

    def computing(self) -> AbstractContextManager[Any]:
        """Run networks inside this."""
        return computing_in(self.dtype, self.device, cache=False)

    def new_rows(self) -> list[list[torch.Tensor]]:
        """Views of the rows since the last `fit`, a minibatch at a time."""
        return list(self.buffer.chunks(self.batch_size))

    @property
    def steps_due(self) -> int:
        return self.epochs * math.ceil(len(self.buffer) / self.batch_size)

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        if self.pool.capacity:
            self.pool.add(self.buffer.rows())
            yield from (self.pool.sample(self.batch_size, self.random) for _ in range(self.steps_due))
        else:
            for _ in range(self.epochs):
                yield from self.buffer.shuffled(self.batch_size, self.random)

    def fit(self, losses: Losses, minibatches: Iterable[Rows] | None = None) -> dict[str, float]:
        """Minimise `losses`, and empty the buffer. Returns the mean of each term."""
        if not self.buffer:
            return {}
        history = []
        for rows in self.minibatches() if minibatches is None else minibatches:
            with self.computing():
                terms = losses(rows)
            values = torch.stack(list(terms.values()))
            self.optimiser.minimize(values.sum())
            history.append(values.detach())
        self.buffer.clear()
        means = torch.stack(history).mean(dim=0)
        return dict(zip(terms, means if self._gives_tensors else means.tolist(), strict=True))

    @contextmanager
    def losses_as_tensors(self) -> Iterator[None]:
        """Inside this, `fit` leaves its means where they are, so the host does not wait for a GPU."""
        self._gives_tensors = True
        try:
            yield
        finally:
            self._gives_tensors = False
