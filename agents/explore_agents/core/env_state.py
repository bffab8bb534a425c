"""The state of an env's wrappers, which an agent is saved with: bonuses, and Gymnasium's normalisers."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from explore.core.errors import InputError
from explore.core.state import State, pack_state, restore, snapshot, unpack_state
from explore.steps.envs import layers, sub_envs
from explore.wrappers.base import find_wrappers
from explore_agents.core.environments import AnyVectorEnv

BONUS, OBSERVATIONS, RETURNS = "bonus_state", "obs_rms", "return_rms"
WRAPPER_NAMES = {BONUS: "a bonus", OBSERVATIONS: "NormalizeObservation", RETURNS: "NormalizeReward"}
"""By the attribute that holds each one's state."""


class EnvState:
    """Reaches the wrappers around a vector env and in its sub-envs, also where those are other processes.

    A state has a list for each kind of wrapper. Sub-envs take its items in turn, however many they are.
    """

    def __init__(self, env: AnyVectorEnv) -> None:
        self._env = env
        self._here: dict[str, Sequence[Any]] = {BONUS: find_wrappers(env)}
        for name in (OBSERVATIONS, RETURNS):
            found = (vars(layer).get(name) for layer in _all_layers(env))
            self._here[name] = [_Statistics(each) for each in found if isinstance(each, RunningMeanStd)]
        self._workers: Any = env.unwrapped
        self._in_workers = [name for name in WRAPPER_NAMES if _in_every_worker(self._workers, name)]
        self._kept: Mapping[str, Any] = {}
        """Stands in for wrappers that this env lacks, or whose processes have ended."""

    def count(self, name: str) -> int:
        return len(self._here[name]) + (self._env.num_envs if name in self._in_workers else 0)

    def lacks(self, name: str) -> bool:
        """Whether a loaded state had this wrapper, and the env has not."""
        return bool(self._kept.get(name)) and not self.count(name)

    def states(self, name: str) -> list[State]:
        if not self.count(name) or (name in self._in_workers and self._workers.closed):
            return list(self._kept.get(name, ()))
        values = self._workers.get_attr(name) if name in self._in_workers else ()
        remote = [unpack_state(each) if name == BONUS else _Statistics(each).state_dict() for each in values]
        return [*(part.state_dict() for part in self._here[name]), *remote]

    def state_dict(self) -> State:
        return {name: self.states(name) for name in WRAPPER_NAMES}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, saved in state.items():
            states = itertools.cycle(saved)
            for part, own in zip(self._here[name], states, strict=False):
                part.load_state_dict(own)
            if saved and name in self._in_workers:
                self._workers.set_attr(
                    name, [_for_a_worker(name, next(states)) for _ in range(self._workers.num_envs)]
                )

    def keep(self) -> None:
        """Fetch what the workers hold, in case the env is closed before the agent is saved."""
        if self._in_workers:
            self._kept = self.state_dict()

    def resume(self, state: Mapping[str, Any]) -> None:
        """Load an agent's `state`, of which this env may lack some wrappers."""
        self.load_state_dict(state)
        self._kept = {
            name: saved for name, saved in state.items() if name in self._in_workers or not self.count(name)
        }
        for name in state:
            if self.count(name) and not state[name]:
                warnings.warn(
                    f"This env is wrapped with {WRAPPER_NAMES[name]}, which starts afresh: the file has no state "
                    "for it.",
                    stacklevel=1,
                )

    def require(self, *names: str) -> None:
        for name in filter(self.lacks, names):
            instead = ", or pass bonus= to learn without it" if name == BONUS else ""
            raise InputError(
                f"The agent was trained on an env wrapped with {WRAPPER_NAMES[name]}, which is now missing. "
                f"Load it on such an env, with env={instead}."
            )

    def normalize_by(self, statistics: list[State]) -> Callable[[], None]:
        """Have observations normalised by these statistics, which stay as they are. Returns what undoes that."""
        if not self.count(OBSERVATIONS):
            raise InputError(
                "This policy was trained under NormalizeObservation, so the env needs that wrapper."
            )
        own = self.states(OBSERVATIONS)
        found = [layer for layer in _all_layers(self._env) if OBSERVATIONS in vars(layer)]
        updating = [layer for layer in found if layer.update_running_mean]

        def use(states: list[State], *, update: bool) -> None:
            self.load_state_dict({OBSERVATIONS: states})
            for layer in updating:
                layer.update_running_mean = update
            if OBSERVATIONS in self._in_workers:
                self._workers.set_attr("update_running_mean", update)

        use(statistics, update=False)
        return lambda: use(own, update=True)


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
        raise InputError(
            f"Only some workers have {WRAPPER_NAMES[name]}, which could not be saved. Wrap all alike."
        )
    return all(found)


def _for_a_worker(name: str, state: State) -> bytes | RunningMeanStd:
    if name == BONUS:
        return pack_state(state)
    _Statistics(statistics := RunningMeanStd()).load_state_dict(state)  # type: ignore[no-untyped-call]
    return statistics
