"""Agents by name."""

import inspect

from explore.core.errors import InputError, unknown
from explore.core.imports import import_object
from explore_agents import tabular
from explore_agents.core.agent import Agent
from explore_agents.dqn import DQN
from explore_agents.dqn_sil import DQNSIL
from explore_agents.ppo import PPO

AGENTS: dict[str, type[Agent]] = {
    "ppo": PPO,
    "dqn": DQN,
    "dqn-sil": DQNSIL,
    "q-learning": tabular.QLearning,
    "mbie": tabular.MBIE,
    "mbie-eb": tabular.MBIEEB,
    "r-max": tabular.RMax,
    "e3": tabular.E3,
    "beb": tabular.BEB,
    "recency": tabular.Recency,
    "frequency": tabular.Frequency,
    "uct": tabular.UCT,
}


def register_agent(name: str, cls: type[Agent]) -> None:
    """Make `cls` usable wherever an agent is named. A run records it as "module:Class", to find it again."""
    if AGENTS.setdefault(name.strip().lower(), _checked(cls)) is not cls:
        raise InputError(f"The agent name {name!r} is taken.")


def find_agent(name: str) -> type[Agent]:
    """The agent with this name, or at "module:Class"."""
    if ":" in name:
        return _checked(import_object(name))
    if name not in AGENTS:
        raise InputError(f"{unknown('agent', name, AGENTS)} Your own is given as module:Class.")
    return AGENTS[name]


def _checked(cls: object) -> type[Agent]:
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise InputError(f"An agent is a subclass of explore_agents.Agent, not {cls!r}.")
    if inspect.isabstract(cls):
        raise InputError(f"{cls.__name__} must define {' and '.join(sorted(cls.__abstractmethods__))}.")
    return cls
