"""What a bonus is given, and the checked form that its hooks see."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, Tree, all_true, map_tree, same_kind, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.spaces import Codec, Image


@dataclass(frozen=True, eq=False)
class Transitions:
    """T steps of N envs. Each field is [T, N, ...]: NumPy or torch, nested as its space is.

    Attributes:
        obs: the observation that `action` was chosen in.
        action: the action as the env received it.
        next_obs: the true successor, never a reset observation. This is the state that is scored.
        first: whether `obs` opens an episode. By default none does.
        valid: False on the steps that autoreset spends on a reset. By default every row is valid.
        reward_count: how many positive extrinsic rewards the episode has had, this step's included.
            Only `PerReward` reads it.
        reward: the extrinsic reward. No bonus reads it, but beta="auto" does.
    """

    obs: Tree
    action: Tree
    next_obs: Tree
    first: Any = None
    valid: Any = None
    reward_count: Any = None
    reward: Any = None

    @staticmethod
    def concatenate(parts: Sequence["Transitions"]) -> "Transitions":
        """Consecutive steps of the same envs, as one. They are all NumPy, or all torch."""

        def join(*arrays: Any) -> Any:
            if arrays[0] is None:
                return None
            return torch.cat(arrays) if isinstance(arrays[0], torch.Tensor) else np.concatenate(arrays)

        return Transitions(**map_tree(join, *map(vars, parts)))


class HostTransitions(Transitions):
    """Steps whose rewards are wanted as NumPy wherever the steps are, which saves a trip to a GPU and back."""


class CheckedTransitions(HostTransitions):
    """Steps that are known to fit their spaces, so that no `Batch` checks them again."""


class Batch:
    """The valid rows of a `Transitions`, checked and flattened to [B, ...]: time first, then env index.

    Attributes:
        obs, action, next_obs: NumPy arrays, or tensors if the bonus sets `tensors = True`. They may
            share the caller's memory: copy whatever is kept or changed.
        first: [B] bool, whether the row opens an episode.
        env, time: [B] int, where the row came from.
        num_envs: N.
    """

    _moves_frames = True

    def __init__(
        self, steps: Transitions, observations: Codec, actions: Codec, device: torch.device | None = None
    ) -> None:
        self.steps = steps
        self.device = device
        self._observations = observations
        self._actions = actions
        check = not isinstance(steps, CheckedTransitions)
        self.shape = _leading_shape(steps, actions)
        self.num_envs = self.shape[1]
        self._first = _flags(steps.first, self.shape, "first")
        valid = _flags(steps.valid, self.shape, "valid")

        def read(codec: Codec, name: str) -> list[Array]:
            tree = getattr(steps, name)
            return codec.checked(tree, self.shape, name, valid) if check else codec.split(tree)

        self._obs = read(observations, "obs")
        self._action = read(actions, "action")
        self._next_obs = read(observations, "next_obs")
        self._rows = None if valid is None or all_true(valid) else np.flatnonzero(valid)

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1] if self._rows is None else len(self._rows)

    @cached_property
    def obs(self) -> Tree:
        return self._states(self._obs)

    @cached_property
    def action(self) -> Tree:
        return self._actions.join([self._field(array) for array in self._action])

    @cached_property
    def next_obs(self) -> Tree:
        return self._states(self._next_obs)

    @cached_property
    def first(self) -> NumpyArray:
        return np.zeros(len(self), bool) if self._first is None else to_numpy(self.select(self._first))

    @cached_property
    def env(self) -> NumpyArray:
        return self._positions % self.num_envs

    @cached_property
    def time(self) -> NumpyArray:
        return self._positions // self.num_envs

    @property
    def given(self) -> tuple[list[Array], list[Array], list[Array]]:
        """The leaves of obs, action and next_obs, checked but still [T, N, ...] and where the caller has them."""
        return self._obs, self._action, self._next_obs

    def part(self, rows: slice) -> "Batch":
        """The same steps, with only these of the rows."""
        if rows == slice(0, len(self)):
            return self
        part = copy.copy(self)
        part._rows = self._positions[rows]
        for cached in ("obs", "action", "next_obs", "first", "env", "time"):
            vars(part).pop(cached, None)
        return part

    def with_frames_in_place(self) -> "Batch":
        """The same rows with images left where the caller has them, for a bonus that shrinks them before moving."""
        if self.device is None:
            return self
        twin = copy.copy(self)
        twin._moves_frames = False
        return twin

    def checked_steps(self) -> CheckedTransitions:
        """`steps`, for the parts of a composite bonus."""
        obs, action, next_obs = self.given
        join = self._observations.join
        fields = {"obs": join(obs), "action": self._actions.join(action), "next_obs": join(next_obs)}
        return CheckedTransitions(**vars(self.steps) | fields)

    def select(self, array: Array) -> Array:
        """The valid rows of [T, N, ...], as [B, ...]."""
        flat = array.reshape(self.shape[0] * self.shape[1], *array.shape[2:])
        if self._rows is None:
            return flat
        return flat[same_kind(self._rows, flat)]

    def spread(self, values: Array) -> Array:
        """[B] back to float32 [T, N], with 0 in invalid rows, of the kind that `next_obs` was."""
        if self._rows is None:
            result = to_numpy(values).astype(np.float32)
        else:
            result = np.zeros(self.shape[0] * self.shape[1], np.float32)
            result[self._rows] = to_numpy(values)
        result = result.reshape(self.shape)
        return result if isinstance(self.steps, HostTransitions) else same_kind(result, self._next_obs[0])

    @property
    def _positions(self) -> NumpyArray:
        return np.arange(len(self)) if self._rows is None else self._rows

    def _states(self, arrays: list[Array]) -> Tree:
        pairs = zip(self._observations.leaves, arrays, strict=True)
        return self._observations.join(
            [self._field(array, self._moves_frames or not isinstance(leaf, Image)) for leaf, array in pairs]
        )

    def _field(self, array: Array, move: bool = True) -> Array:
        rows = self.select(array)
        if self.device is None:
            return to_numpy(rows)
        tensor = to_tensor(rows, self.device if move else None)
        # What was made in inference mode cannot take part in a backward pass.
        return tensor.clone() if not isinstance(rows, np.ndarray) and tensor.is_inference() else tensor


def valid_rows(steps: Transitions, actions: Codec) -> NumpyArray:
    """`steps.valid` as bool [T, N], also where it was left out."""
    valid = getattr(steps, "valid", None)
    if type(valid) is np.ndarray and valid.dtype == bool and valid.ndim == 2:
        return valid
    valid = _flags(valid, shape := _leading_shape(steps, actions), "valid")
    return np.ones(shape, bool) if valid is None else valid


def _leading_shape(steps: Transitions, actions: Codec) -> tuple[int, ...]:
    if not isinstance(steps, Transitions):
        raise InputError(f"A bonus takes explore.Transitions, not {type(steps).__name__}.")
    name = "action" if steps.valid is None else "valid"
    shape = tuple(np.shape(actions.split(steps.action, "action")[0] if steps.valid is None else steps.valid))
    if len(shape) < 2:
        raise InputError(
            f"{name} has shape {shape}, but every field must start with [T, N]: steps, then envs."
        )
    return shape[:2]


def _flags(flags: Any, shape: tuple[int, ...], name: str) -> NumpyArray | None:
    if flags is None:
        return None
    array = to_numpy(flags)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but [T, N] is {shape}.")
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise InputError(f"{name} must hold only true and false.")
    return array.astype(bool, copy=False)
