"""What an env's wrappers have learned: bonuses, and Gymnasium's running statistics."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from explore.boundary.layers import layers, sub_envs
from explore.core.state import State, restore, snapshot
from explore.wrappers import find_wrappers
from explore.wrappers.base import pack_state, unpack_state
from explore_agents.core.environments import AnyVectorEnv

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

    def take_over(self, state: Mapping[str, Any], *, learning: bool) -> str:
        """Load `state`, and warn where its wrappers are not the env's. Returns why learning must not go on, if so."""
        self.load_state_dict(state)
        lacking = ""
        for name in WRAPPER_NAMES if learning else ["obs_rms"]:
            wrapper, saved, present = WRAPPER_NAMES[name], len(state.get(name, ())), self.count(name)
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
