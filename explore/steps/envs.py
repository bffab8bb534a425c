"""Looking through an env's wrappers, and at envs that step a batch without being a Gymnasium `VectorEnv`."""

import inspect
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv

from explore.core.errors import InputError
from explore.steps.values import read_reset


def layers(env: Any) -> Iterator[Any]:
    """`env` and what it wraps, outermost first, down to the vector env or the task."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("env", attributes.get("venv"))


def comes_from(env: Any, package: str) -> bool:
    """Whether a class of `package`, which need not be installed, is `env`'s or one of its bases."""
    return any(cls.__module__.partition(".")[0] == package for cls in type(env).__mro__)


def sub_envs(env: Any) -> list[Any]:
    """The single envs of a vector env, if they live in this process."""
    *_, base = layers(env)
    envs = getattr(base, "__dict__", {}).get("envs")
    return list(envs) if isinstance(envs, list | tuple) else []


def is_batched(env: Any) -> bool:
    """Whether `env` takes and gives a row for each of its `num_envs`."""
    if isinstance(env, VectorEnv):
        return True
    num_envs = _attribute(env, "num_envs")
    if not isinstance(num_envs, Integral) or not (hasattr(env, "step") and hasattr(env, "reset")):
        return False
    if not isinstance(env, gymnasium.Env) or _attribute(env, "is_vector_env"):
        return True
    if num_envs == 1:
        return False  # rows of one are read as loose shapes
    if _attribute(env, "single_observation_space") is not None or _spaces_are_batches(env, int(num_envs)):
        return True
    # One env of many may keep their number among its settings, so only an observation can tell.
    return _has_extra_axis(read_reset(env.reset())[0], env.observation_space, int(num_envs))


def as_vector_env(env: Any) -> VectorEnv[Any, Any, Any]:
    """A batched `env` with all that a `VectorEnv` promises."""
    if comes_from(env, "rsl_rl"):
        raise InputError(
            f"{type(env).__name__} is an adapter for rsl_rl, so it goes outside: {type(env).__name__}(wrap(env, ...))."
        )
    whole = isinstance(env, VectorEnv) and hasattr(env, "single_observation_space")
    return env if whole else BatchedEnv(env)


class BatchedEnv(VectorEnv[Any, Any, Any]):
    """Adds the attributes of a `VectorEnv`. Steps pass through untouched."""

    def __init__(self, env: Any) -> None:
        self.num_envs = int(_attribute(env, "num_envs"))
        self.single_observation_space = _single_space(env, "observation_space", self.num_envs)
        self.single_action_space = _single_space(env, "action_space", self.num_envs)
        self.observation_space = getattr(env, "observation_space", self.single_observation_space)
        self.action_space = getattr(env, "action_space", self.single_action_space)
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)
        self.env = env

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None, **own: Any) -> Any:
        given = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        try:
            inspect.signature(self.env.reset).bind_partial(seed=seed)
        except TypeError:
            if given.pop("seed", None) is not None:
                warnings.warn("This env's reset takes no seed, so seed it as you make it.", stacklevel=1)
        return self.env.reset(**given, **own)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close(self, **kwargs: Any) -> None:
        if not self.closed and hasattr(getattr(self, "env", None), "close"):
            self.env.close(**kwargs)
        self.closed = True


def _attribute(env: Any, name: str) -> Any:
    """Gymnasium's wrappers forward no attributes, and `gymnasium.make` always adds some."""
    return next((value for layer in layers(env) if (value := getattr(layer, name, None)) is not None), None)


def _single_space(env: Any, name: str, num_envs: int) -> Space[Any]:
    for layer in layers(env):
        space = getattr(layer, f"single_{name}", None)
        if isinstance(space, Space):
            if getattr(layer, name, None) == getattr(env, name, None):  # or a wrapper has changed it since
                return space
            break
    space = getattr(env, name, None)
    if not isinstance(space, Space):
        raise InputError(f"A batched env needs a Gymnasium space as its single_{name}, and {env!r} has none.")
    return _one_row(space) if _spaces_are_batches(env, num_envs) else space


def _spaces_are_batches(env: Any, num_envs: int) -> bool:
    def is_batch(space: Any) -> bool:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            return all(map(is_batch, space.values() if isinstance(space, spaces.Dict) else space))
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return len(space.shape) > 1 and space.shape[0] == num_envs
        return isinstance(space, spaces.MultiDiscrete) and space.shape[0] == num_envs

    return all(is_batch(getattr(env, name, None)) for name in ("observation_space", "action_space"))


def _one_row(space: Any) -> Space[Any]:
    """The inverse of Gymnasium's `batch_space`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _one_row(part) for key, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_one_row, space))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(space.shape[1:])
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low.min(axis=0), space.high.max(axis=0), dtype=space.low.dtype.type)
    if space.nvec.ndim == 1:
        return spaces.Discrete(space.nvec[0], start=space.start[0])
    return spaces.MultiDiscrete(space.nvec[0], start=space.start[0])


def _has_extra_axis(obs: Any, space: Space[Any], num_envs: int) -> bool:
    if isinstance(space, spaces.Dict):
        return any(_has_extra_axis(obs[key], part, num_envs) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return any(_has_extra_axis(own, part, num_envs) for own, part in zip(obs, space, strict=True))
    return space.shape is not None and np.prod(np.shape(obs)) == num_envs * np.prod(space.shape)
