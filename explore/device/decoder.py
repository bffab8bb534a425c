"""Autoreset on a device, where no array may change its shape with the data."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.boundary.autoreset import StepDecoder
from explore.boundary.infos import final_observations
from explore.core.arrays import Constants, NumpyArray, Tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.transitions import Transitions
from explore.spaces import Categories, Codec, Leaf

Tensors = list[torch.Tensor]


class DeviceStep(NamedTuple):
    """Flags are bool [N]."""

    transitions: Transitions
    """[1, N]. A row that is not valid repeats its env's last valid one, so that networks can learn from all."""
    first: torch.Tensor
    valid: torch.Tensor
    unseen: torch.Tensor
    """The rows whose last state the env withheld."""
    faulty: torch.Tensor
    """The rows with NaN, infinity or a value outside a discrete space."""


class DeviceDecoder:
    """Takes over from a `StepDecoder` whose mode is same-step or next-step, until `hand_back`."""

    def __init__(self, host: StepDecoder, used: Codec, device: torch.device) -> None:
        """Only the leaves of the observation that are `used` are checked."""
        self._host, self.device = host, device
        self._obs = [to_tensor(array, device) for array in host.observations.split(host.obs)]
        self._first, self._finished = to_tensor(host.first, device), to_tensor(host.resetting, device)
        leaves = [*host.observations.leaves, *host.actions.leaves, *host.observations.leaves]
        paths = {leaf.path for leaf in used.leaves}
        self._limits = {
            index: Constants(leaf.low, leaf.high) if isinstance(leaf, Categories) else None
            for index, leaf in enumerate(leaves)
            if leaf.path in paths or leaf in host.actions.leaves
        }
        blank = [to_tensor(_some_value(leaf), device).expand(host.num_envs, *leaf.shape) for leaf in leaves]
        still = [*self._obs, *blank[len(self._obs) : -len(self._obs)], *self._obs]
        self._last_valid = _chosen(self._faulty(still), blank, still)

    def hand_back(self) -> None:
        flags = (to_numpy(flags).copy() for flags in (self._first, self._finished))
        self._host.go_on_from([to_numpy(tensor) for tensor in self._obs], *flags)

    def read(self, codec: Codec, tree: Tree) -> Tensors | None:
        """A copy of each leaf in its own dtype. None unless all are on the device, with a row for each env."""
        try:
            arrays = codec.split(tree)
        except (InputError, TypeError):  # such as a list of tensors
            return None
        tensors = []
        for leaf, array in zip(codec.leaves, arrays, strict=True):
            shape = (self._host.num_envs, *leaf.shape)
            if not self.holds(array, shape) or not _casts_safely(array.dtype, leaf):
                return None
            tensors.append(leaf.tensor(array).reshape(shape).clone())
        return tensors

    def holds(self, array: Any, shape: tuple[int, ...]) -> bool:
        return (
            isinstance(array, torch.Tensor)
            and array.device == self.device
            and [size for size in array.shape if size != 1] == [size for size in shape if size != 1]
        )

    def step(self, action: Tensors, obs: Tree, done: torch.Tensor, info: Any) -> DeviceStep | None:
        """None, with nothing changed, if the observations are not as `read` needs them."""
        host, same_step = self._host, self._host.mode is AutoresetMode.SAME_STEP
        final = final_observations(info) if same_step else None
        now = self.read(host.observations, obs)
        last = now if final is None else self.read(host.observations, final)
        if now is None or last is None:
            return None
        reached = now if final is None else _chosen(done, last, now)
        first, filler = self._first & ~self._finished, self._finished
        unseen = done if same_step and final is None else torch.zeros_like(done)
        rows = [*self._obs, *action, *reached]
        faulty = self._faulty(rows) & ~(filler | unseen)
        valid = ~(filler | unseen | faulty)
        rows = self._last_valid = _chosen(valid, rows, self._last_valid)
        self._obs = now
        self._first, self._finished = (done, filler) if same_step else (filler, done & ~filler)
        rows, count = [tensor[None] for tensor in rows], len(now)
        join = host.observations.join
        steps = Transitions(join(rows[:count]), host.actions.join(rows[count:-count]), join(rows[-count:]))
        return DeviceStep(steps, first, valid, unseen, faulty)

    def _faulty(self, rows: Tensors) -> torch.Tensor:
        return torch.stack([self._faults(limits, rows[index]) for index, limits in self._limits.items()]).any(
            dim=0
        )

    def _faults(self, limits: Constants | None, tensor: torch.Tensor) -> torch.Tensor:
        values = tensor.reshape(len(tensor), -1)
        if limits is not None:
            low, high = limits.on(self.device)
            return ((values < low) | (values > high)).any(dim=1)
        return ~values.isfinite().all(dim=1) if values.is_floating_point() else torch.zeros_like(self._first)


def _chosen(rows: torch.Tensor, these: Tensors, others: Tensors) -> Tensors:
    return [
        torch.where(rows.view(-1, *[1] * (this.ndim - 1)), this, other)
        for this, other in zip(these, others, strict=True)
    ]


def _some_value(leaf: Leaf) -> NumpyArray:
    return np.zeros_like(leaf.low).clip(leaf.low, leaf.high).astype(leaf.dtype).reshape(leaf.shape)


def _casts_safely(dtype: Any, leaf: Leaf) -> bool:
    """The host checks any other cast. torch has no arithmetic for unsigned types wider than a byte."""
    if leaf.dtype.kind == "f" or (leaf.dtype == np.int64 and not dtype.is_floating_point):
        return True
    return dtype == getattr(torch, leaf.dtype.name) and (leaf.dtype.kind != "u" or leaf.dtype == np.uint8)
