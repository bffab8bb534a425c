"""Looking through an env's wrappers."""

from collections.abc import Iterator
from typing import Any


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
