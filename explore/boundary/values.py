"""Rewards, flags and observations: from the form that an env gave them in, and back to it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import InputError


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


def float_type(reward: Any) -> type[np.floating[Any]]:
    """The NumPy type to add a bonus to `reward` in. Whole numbers become their library's usual floats."""
    if isinstance(reward, torch.Tensor):
        return np.float64 if reward.dtype == torch.float64 else np.float32
    return np.float32 if getattr(reward, "dtype", None) in (np.float32, np.float16) else np.float64


def like(values: NumpyArray, reward: Any) -> Any:
    """`values` [N] in the form of `reward`: its kind of array, shape, device and, if it is a float, dtype."""
    if type(reward) in (float, int) and len(values) == 1:
        return values.item()
    if isinstance(reward, list | tuple):
        return type(reward)(values.reshape(np.shape(reward) if len(reward) == len(values) else -1).tolist())
    shape = getattr(reward, "shape", ())
    if shape != values.shape and math.prod(shape) == len(values):
        values = values.reshape(shape)
    if isinstance(reward, torch.Tensor):
        dtype = reward.dtype if reward.is_floating_point() else torch.float32
        return torch.from_numpy(values).to(dtype).to(reward.device)
    if isinstance(reward, np.ndarray | np.floating):
        values = values.astype(reward.dtype, copy=False) if reward.dtype.kind == "f" else values
        return values if isinstance(reward, np.ndarray) else values[()]
    if hasattr(reward, "__array_namespace__") and not isinstance(reward, np.generic):  # such as JAX's
        return reward.__array_namespace__().asarray(values)
    return values if values.ndim else values.item()
