"""Agents that learn from a task's reward and a bonus, and the runs that train them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from explore_agents.core.agent import Agent as Agent
    from explore_agents.core.distributed import AcrossRanks as AcrossRanks
    from explore_agents.core.evaluation import evaluate_policy as evaluate_policy
    from explore_agents.core.policy import Policy as Policy
    from explore_agents.core.settings import AgentSettings as AgentSettings
    from explore_agents.dqn import DQN as DQN
    from explore_agents.dqn_sil import DQNSIL as DQNSIL
    from explore_agents.ppo import PPO as PPO
    from explore_agents.runs.config import register_agent as register_agent
    from explore_agents.runs.evaluation import evaluate as evaluate
    from explore_agents.runs.evaluation import load_policy as load_policy
    from explore_agents.runs.export import export as export
    from explore_agents.runs.report import report as report
    from explore_agents.runs.starting import trust as trust
    from explore_agents.runs.sweep import sweep as sweep
    from explore_agents.runs.training import train as train

_HOMES = {
    "DQN": "dqn",
    "DQNSIL": "dqn_sil",
    "PPO": "ppo",
    "AcrossRanks": "core.distributed",
    "Agent": "core.agent",
    "AgentSettings": "core.settings",
    "Policy": "core.policy",
    "evaluate": "runs.evaluation",
    "evaluate_policy": "core.evaluation",
    "export": "runs.export",
    "load_policy": "runs.evaluation",
    "register_agent": "runs.config",
    "report": "runs.report",
    "sweep": "runs.sweep",
    "train": "runs.training",
    "trust": "runs.starting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `explore --help` does not wait for torch."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
