"""What an agent's file holds beside its own state: the arguments that build it, its spaces, its env's wrappers."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd
from torch import nn
from torch.optim import Optimizer

from explore.core.errors import InputError
from explore.core.state import State, Stateful, restore, snapshot
from explore.steps.envs import layers, sub_envs
from explore.wrappers.base import find_wrappers, pack_state, unpack_state
from explore_agents.core.environments import AnyVectorEnv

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


def arguments_for(saved: Mapping[str, Any], changes: Mapping[str, Any], *, has_env: bool) -> dict[str, Any]:
    """The keywords that build the saved agent, with the caller's `changes`."""
    arguments: dict[str, Any] = {**saved["recipe"], **changes}
    # A file never chooses which code is imported.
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


def warn_of_unsaved_weights(agent: Stateful) -> None:
    """A network left out of `stateful` would be evaluated and resumed untrained, and nothing would show it."""
    paths = agent._saved_attributes().values()
    if missing := [path for path in paths if not hasattr(agent, path.partition(".")[0])]:
        raise InputError(f"{type(agent).__name__}.stateful names {missing[0]!r}, which it does not have.")
    saved = [attrgetter(path)(agent) for path in paths]
    weights = {id(weight) for part in saved if isinstance(part, nn.Module) for weight in part.parameters()}
    for name, value in vars(agent).items():
        parameters = value.parameters() if isinstance(value, nn.Module) else ()
        trained = [each for each in parameters if each.requires_grad]
        unsaved = isinstance(value, Optimizer) and not any(value is part for part in saved)
        if unsaved or any(id(weight) not in weights for weight in trained):
            warnings.warn(
                f"{name!r} is not in {type(agent).__name__}.stateful, so it is not saved.", stacklevel=1
            )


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


BONUS = "bonus_state"
WRAPPER_NAMES = {BONUS: "a bonus", "obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}
"""By the attribute that holds each one's state."""
_STATISTICS = ("obs_rms", "return_rms")


class EnvState:
    """Reaches the wrappers around a vector env and in its sub-envs, also where those are other processes.

    A state has a list for each kind of wrapper. Given more sub-envs than were saved, they take the list in turn.
    """

    def __init__(self, env: AnyVectorEnv) -> None:
        self._env = env
        self._here: dict[str, Sequence[Any]] = {BONUS: find_wrappers(env)}
        for name in _STATISTICS:
            found = (vars(layer).get(name) for layer in _all_layers(env))
            self._here[name] = [_Statistics(each) for each in found if isinstance(each, RunningMeanStd)]
        self._workers: Any = env.unwrapped
        self._in_workers = [name for name in WRAPPER_NAMES if _in_every_worker(self._workers, name)]

    def count(self, name: str) -> int:
        return len(self._here[name]) + self._env.num_envs * (name in self._in_workers)

    def state_dict(self) -> State:
        return {
            name: [*(part.state_dict() for part in parts), *self._from_workers(name)]
            for name, parts in self._here.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, saved in state.items():
            states = itertools.cycle(saved)
            for part, own in zip(self._here[name], states, strict=False):
                part.load_state_dict(own)
            if saved and name in self._in_workers:
                self._workers.set_attr(
                    name, [_for_a_worker(name, next(states)) for _ in range(self._workers.num_envs)]
                )

    def resume(self, state: Mapping[str, Any], *, learning: bool) -> str:
        """Load `state`, and warn where its wrappers are not the env's. Returns why learning must not go on, if so."""
        self.load_state_dict(state)
        lacking = ""
        for name in WRAPPER_NAMES if learning else ["obs_rms"]:
            wrapper = WRAPPER_NAMES[name]
            saved = len(state.get(name, ()))
            present = self.count(name)
            if saved and not present:
                instead = ", or pass bonus= to learn without it" if name == BONUS else ""
                problem = lacking = (
                    f"The agent was saved on an env wrapped with {wrapper}, which is now missing. "
                    f"Load it on such an env{instead}."
                )
            elif saved > present:
                problem = (
                    f"{saved} sub-envs were saved with {wrapper}, and only the first {present} come back."
                )
            elif present and not saved:
                problem = (
                    f"This env is wrapped with {wrapper}, which starts afresh: the file has no state for it."
                )
            else:
                continue
            warnings.warn(problem, stacklevel=1)
        return lacking if learning else ""

    def freeze_statistics(self) -> None:
        for layer in _all_layers(self._env):
            if vars(layer).keys() & _STATISTICS:
                layer.update_running_mean = False

    def _from_workers(self, name: str) -> list[State]:
        if name not in self._in_workers:
            return []
        if self._workers.closed:
            warnings.warn(
                f"The env is closed, so {WRAPPER_NAMES[name]} in its workers is not saved. Save before closing.",
                stacklevel=1,
            )
            return []
        values = self._workers.get_attr(name)
        if name == BONUS:
            return list(map(unpack_state, values))
        return [_Statistics(each).state_dict() for each in values]


class _Statistics:
    """Saves and refills a `RunningMeanStd`."""

    def __init__(self, target: RunningMeanStd) -> None:
        self.target = target

    def state_dict(self) -> State:
        return {name: snapshot(getattr(self.target, name)) for name in ("mean", "var", "count")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self.target).update(restore(None, state))


def _all_layers(env: AnyVectorEnv) -> list[Any]:
    return [layer for each in (env, *sub_envs(env)) for layer in layers(each) if hasattr(layer, "__dict__")]


def _in_every_worker(env: object, name: str) -> bool:
    """Asking a worker for an attribute that it lacks would end it."""
    found = env.call("has_wrapper_attr", name) if isinstance(env, AsyncVectorEnv) else [False]
    if any(found) and not all(found):
        warnings.warn(f"Only some workers have {WRAPPER_NAMES[name]}, so it will not be saved.", stacklevel=1)
    return all(found)


def _for_a_worker(name: str, state: State) -> bytes | RunningMeanStd:
    if name == BONUS:
        return pack_state(state)
    _Statistics(statistics := RunningMeanStd()).load_state_dict(state)  # type: ignore[no-untyped-call]
    return statistics
