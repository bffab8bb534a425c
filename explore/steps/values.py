"""Rewards, flags, observations and actions: from the form that an env gave them in, and back to it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces

from explore.core.arrays import Array, NumpyArray, Tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.spaces import Codec
from explore.spaces.leaves import as_flags

_NUMBERS = {float, int, np.float64, np.float32}
_NARROW = (np.dtype(np.float32), np.dtype(np.float16))
_FLAGS = {bool, np.bool_}


class Form:
    """Tells whether a value or a step is exactly as a space declares, which is far quicker than converting it."""

    def __init__(self, space: Space[Any]) -> None:
        is_discrete = isinstance(space, spaces.Discrete)
        self._choices = range(space.start, space.start + space.n) if is_discrete else range(0)  # type: ignore[attr-defined]
        self._array = None if is_discrete else (space.shape, space.dtype)

    def fits(self, value: Any) -> bool:
        if type(value) is np.ndarray:
            return (value.shape, value.dtype) == self._array
        return type(value) in (int, np.int64) and int(value) in self._choices

    def is_plain_step(self, result: Any) -> bool:
        """`result` is what a single env's `step` returned, and the space is that of its observations."""
        if type(result) is not tuple or len(result) != 5:
            return False
        obs, reward, terminated, truncated, info = result
        has_flags = type(terminated) in _FLAGS and type(truncated) in _FLAGS
        return has_flags and type(reward) in _NUMBERS and type(info) is dict and self.fits(obs)


class Outcome(NamedTuple):
    """What one step of N envs came to. `reward` is float64 [N], and the flags are bool [N]."""

    obs: Tree
    reward: NumpyArray
    terminated: NumpyArray
    done: NumpyArray
    info: Any


def read_step(result: Any, num_envs: int) -> Outcome:
    """`result` is what the env's `step` returned."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(
            "The env's step must return obs, reward, terminated, truncated and info. If it is a trainer's "
            "adapter, wrap the env beneath it. Shimmy converts an env written for the old Gym API."
        )
    obs, reward, terminated, truncated, info = result
    terminated = per_env(terminated, num_envs, bool, "terminated")
    done = terminated | per_env(truncated, num_envs, bool, "truncated")
    return Outcome(obs, per_env(reward, num_envs, float, "reward"), terminated, done, info)


def read_reset(result: Any) -> tuple[Tree, Any]:
    """`result` is what the env's `reset` returned."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            "The env's reset must return obs and info. Shimmy converts an env written for the old Gym API."
        )
    return result[0], result[1]


def per_env(values: Any, num_envs: int, dtype: type, name: str) -> NumpyArray:
    """A new [N] array, from a number for each env in any shape, or from one number for all."""
    if num_envs == 1 and type(values) in (bool, float, int):  # most steps of most single envs
        return np.array([values], dtype)
    try:
        array = to_numpy(values)
        if array.dtype == object:
            array = np.array([dtype(value) for value in array.flat])
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(f"The env's {name} must be a number for each env, not {values!r:.100}.")
    if array.size == num_envs:
        return array.astype(dtype).reshape(num_envs)
    if array.size == 1:
        return np.full(num_envs, array.item(), dtype)
    raise InputError(
        f"The env's {name} has shape {array.shape}, but {num_envs} in all are needed: one per env."
    )


def fitted(values: Any, lead: tuple[int, ...], space: Space[Any], name: str) -> NumpyArray:
    """A new array of shape `lead` + the space's. Axes of length 1 may be missing or extra.

    It has the space's dtype, unless that is of whole numbers and cannot hold the values.
    """
    array, shape = to_numpy(values), lead + (space.shape or ())
    if array.shape != shape:
        if array.squeeze().shape != tuple(length for length in shape if length != 1):
            needed = space.shape if lead == (1,) else shape
            raise InputError(f"{name} has shape {array.shape}, but {needed} is needed for {space}.")
        array = array.reshape(shape)
    if isinstance(space, spaces.MultiBinary) and array.dtype.kind in "if":
        array = as_flags(array, math.prod(space.shape))
    if array.dtype == space.dtype or array.dtype.kind not in "biuf":
        return array.copy()
    with np.errstate(invalid="ignore"):
        cast = array.astype(space.dtype)
    return cast if cast.dtype.kind == "f" or (cast == array).all() else array.copy()


def fitted_value(value: Any, space: Space[Any], name: str) -> Any:
    """One env's `value` with each of its arrays `fitted`. Text and the like are left as they are."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return fitted(value, (), space, name)
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        return {
            key: fitted_value(part, space[key], f"{name}[{key!r}]")
            for key, part in value.items()
            if key in space.spaces
        }
    if isinstance(space, spaces.Tuple):
        return tuple(fitted_value(part, own, name) for part, own in zip(value, space.spaces, strict=True))
    return value


def device_of(tree: Tree) -> torch.device | None:
    """Where an env keeps its tensors; None if it gives none."""
    if isinstance(tree, Mapping | tuple):
        parts = tree.values() if isinstance(tree, Mapping) else tree
        return next(filter(None, map(device_of, parts)), None)
    return tree.device if isinstance(tree, torch.Tensor) else None


def as_floats(values: Array, reward: Any) -> Array:
    """A copy of `values` in the type to add a bonus to `reward` in, and on its GPU if it has one."""
    if isinstance(reward, np.ndarray) or not isinstance(
        reward, torch.Tensor
    ):  # the first test is far quicker
        is_narrow = getattr(reward, "dtype", None) in _NARROW
        return to_numpy(values).astype(np.float32 if is_narrow else np.float64)
    dtype = torch.float64 if reward.dtype == torch.float64 else torch.float32
    copied = to_tensor(values, reward.device).to(dtype, copy=True)
    return copied if reward.is_cuda else to_numpy(copied)


def like(values: Any, reward: Any) -> Any:
    """`values` [N] in the form of `reward`: its kind of array, shape, device and, if it is a float, dtype."""
    if type(reward) in _NUMBERS and values.size == 1:
        number = float(values) if isinstance(values, float) else values.item()
        return number if type(reward) is int else type(reward)(number)
    values = values if values.ndim else values[None]
    if isinstance(reward, list | tuple):
        return type(reward)(values.reshape(np.shape(reward) if len(reward) == len(values) else -1).tolist())
    shape = getattr(reward, "shape", ())
    if shape != values.shape and math.prod(shape) == len(values):
        values = values.reshape(shape)
    if isinstance(reward, torch.Tensor):
        dtype = reward.dtype if reward.is_floating_point() else torch.float32
        return to_tensor(values, reward.device).to(dtype)
    if isinstance(reward, np.ndarray | np.floating):
        values = values.astype(reward.dtype, copy=False) if reward.dtype.kind == "f" else values
        return values if isinstance(reward, np.ndarray) else values[()]
    if hasattr(reward, "__array_namespace__") and not isinstance(reward, np.generic):  # such as JAX's
        return reward.__array_namespace__().asarray(values)
    return values if values.ndim else values.item()


_NAME = "The env's observation"


def read_batch(codec: Codec, obs: Tree, rows: int) -> list[NumpyArray]:
    """`obs` has `rows` observations. A single one needs no axis for that."""
    if obs is None:
        raise InputError(f"{_NAME} is None.")
    if isinstance(obs, list | tuple) and isinstance(codec.space, spaces.Dict):  # one dict per env
        each = [read_batch(codec, own, 1) for own in obs]
        obs = codec.join([np.concatenate(parts) for parts in zip(*each, strict=True)])
    parts = zip(codec.leaves, codec.split(obs, _NAME), strict=True)
    return [fitted(part, (rows,), leaf.space, _NAME + leaf.label) for leaf, part in parts]


def read_actions(codec: Codec, actions: Tree, rows: int) -> Tree:
    """A copy of `rows` actions, if they are in the space."""
    space = codec.space
    if isinstance(space, spaces.Discrete) and 0 < rows <= 64:  # Python checks a few faster than NumPy
        array = fitted(codec.split(actions, "action")[0], (rows,), space, "action")
        chosen, first = array.tolist(), int(space.start)
        if array.dtype == space.dtype and first <= min(chosen) and max(chosen) < first + int(space.n):
            return array
    arrays = []
    for leaf, part in zip(codec.leaves, codec.split(actions, "action"), strict=True):
        array = fitted(part, (rows,), leaf.space, "action" + leaf.label)
        if array.dtype.kind == "f" and leaf.dtype.kind != "f" and isinstance(leaf.space, spaces.Box):
            # Gaussian policies fill any Box with fractions.
            array = fitted(array.round().clip(leaf.space.low, leaf.space.high), (rows,), leaf.space, "action")
        arrays.append(array)
    return codec.join(codec.checked(codec.join(arrays), (rows,), "action"))


def read_partial_reset(
    codec: Codec, obs: Tree, before: list[NumpyArray], mask: NumpyArray
) -> list[NumpyArray]:
    """Gymnasium's envs return every env's observation. envpool returns only those that it reset."""
    if np.shape(codec.split(obs, _NAME)[0])[:1] != (mask.sum(),):
        return read_batch(codec, obs, len(mask))
    arrays = [array.copy() for array in before]
    for array, part in zip(arrays, read_batch(codec, obs, mask.sum()), strict=True):
        array[mask] = part
    return arrays


def read_final(codec: Codec, final: Any, env: int, done: NumpyArray) -> list[NumpyArray] | None:
    """One env's last observation, as a batch of one; None if `final` holds none that fits the space.

    `final` is a batch or a sequence of observations, for all envs or only for those that are `done`.
    """

    def own(rows: Any) -> Any:
        return rows[env if len(rows) == len(done) else np.count_nonzero(done[:env])]

    sequence = list if isinstance(codec.space, spaces.Tuple) else list | tuple
    try:
        if isinstance(final, sequence) or (isinstance(final, np.ndarray) and final.dtype == object):
            return read_batch(codec, own(final), 1)
        return read_batch(codec, codec.join([own(part) for part in codec.split(final)]), 1)
    except (InputError, LookupError, TypeError):
        return None
