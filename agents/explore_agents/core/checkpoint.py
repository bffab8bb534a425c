"""What an agent's file holds beside its own state: the arguments that build it, and its spaces."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from explore.core.errors import InputError
from explore.core.state import Stateful, restore
from explore.spaces import Codec
from explore_agents.core.env_state import BONUS

INTRINSIC_KEY = "payer"
"""What files call an agent's `intrinsic`."""
_IMPORTED = ("agent", "bonus", "key", "cells", "network")
"""The options whose value is imported if it has a colon."""
_OF_THE_BONUS = {"bonus", "bonus_options"}


def env_state_of(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's part for `EnvState`."""
    return {BONUS: saved["wrappers"], **saved["normalizers"]}


def require_loadable(saved: Mapping[str, Any], cls: type) -> None:
    """A user's subclass takes its parents' files, up to the built-in agent that it extends."""
    for base in cls.__mro__:
        if base.__name__ == saved["agent"]:
            return
        if base.__module__.startswith("explore_agents."):
            break
    raise InputError(f"That file holds {saved['agent']}, not {cls.__name__}.")


def require_same_shapes(saved: Mapping[str, Any], observations: Codec, actions: spaces.Space[Any]) -> None:
    """Whether a saved policy can play an env. The bounds of a Box may differ."""
    then = [rebuild_space(record) for record in restore(None, saved["spaces"])]
    seen_as = {name: saved["recipe"].get(name) for name in ("keys", "layout")}
    codecs = (
        Codec(then[0], warn=False, reading=observations.reading, **seen_as),
        Codec(then[1], layout="vector"),
    )
    for role, old, new in zip(
        ("observes", "acts in"), codecs, (observations, Codec(actions, layout="vector")), strict=True
    ):
        shapes = [
            (each.describe(), [getattr(leaf, "width", 0) for leaf in each.leaves]) for each in (old, new)
        ]
        if shapes[0] != shapes[1]:
            raise InputError(f"The policy of init {role} {old.space}, and this env's space is {new.space}.")


def arguments_for(saved: Mapping[str, Any], changes: Mapping[str, Any], *, has_env: bool) -> dict[str, Any]:
    """The keywords that build the saved agent, with the caller's `changes`."""
    arguments: dict[str, Any] = {**saved["recipe"], **changes}
    # A file never chooses where anything is written, or which code is imported.
    arguments["log_dir"] = changes.get("log_dir")
    code = {name for name, value in saved["recipe"].items() if code_references({name: value})} - set(changes)
    if not has_env and code & _OF_THE_BONUS:
        arguments["bonus"], code = None, code - _OF_THE_BONUS
    for name in sorted(code | set(saved["unsaved"]) - set(changes)):
        raise InputError(f"The saved {name} held or named code of yours. Pass it again as {name}=.")
    if not has_env:
        if "bonus" not in arguments or arguments.get("beta") is None:
            arguments["bonus"] = None
    elif "bonus" not in arguments and saved["state"][INTRINSIC_KEY] is not None:
        raise InputError("The saved bonus was not built from plain options. Pass it again as bonus=.")
    elif arguments.get("bonus") is not None and arguments.get("beta", 0) is None and "beta" not in changes:
        raise InputError("The saved beta was a function. Pass it again as beta=.")
    if arguments.get("bonus") is None:
        arguments |= {"beta": None, "normalize": None, "bonus_options": None}
    return arguments


def require_listed_attributes(agent: Stateful) -> None:
    for path in agent._saved_attributes().values():
        if not hasattr(agent, path.partition(".")[0]):
            raise InputError(f"{type(agent).__name__}.stateful names {path!r}, which it does not have.")


def code_references(options: Mapping[str, Any]) -> list[str]:
    """Each "module:name" that these options, or those nested in them, would have imported."""
    found = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            found += code_references(value)
        elif name in _IMPORTED and isinstance(value, str) and ":" in value:
            found.append(value)
    return found


def record_space(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": space.low, "high": space.high, "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": space.n}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "spaces": {key: record_space(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [record_space(part) for part in space]}
    return {"kind": "Text", "max_length": 1}  # stands for any entry that agents leave out


def rebuild_space(record: dict[str, Any]) -> spaces.Space[Any]:
    arguments = dict(record)
    kind = arguments.pop("kind")
    if kind == "Dict":
        return spaces.Dict({key: rebuild_space(part) for key, part in record["spaces"].items()})
    if kind == "Tuple":
        return spaces.Tuple([rebuild_space(part) for part in record["spaces"]])
    leaves = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)
    space: spaces.Space[Any] = {leaf.__name__: leaf for leaf in leaves}[kind](**arguments)
    return space


class SpacesOnly(gymnasium.Env[Any, Any]):
    """Stands in for the env of an agent that was loaded without one."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_: Any) -> Any:
        raise ValueError("This agent was loaded without an env, so it can only predict. Use load(path, env).")
