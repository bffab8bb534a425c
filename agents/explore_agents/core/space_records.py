"""Spaces as plain data, so that a saved agent can act without its env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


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
