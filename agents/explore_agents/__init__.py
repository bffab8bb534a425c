"""Agents that learn from a task's reward and a bonus, and the runs that train them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from explore_agents.core.agent import Agent
    from explore_agents.core.distributed import AcrossRanks
    from explore_agents.core.evaluation import evaluate_policy
    from explore_agents.core.policy import Policy
    from explore_agents.core.settings import AgentSettings
    from explore_agents.dqn import DQN
    from explore_agents.dqn_sil import DQNSIL
    from explore_agents.ppo import PPO
    from explore_agents.runs.config import register_agent
    from explore_agents.runs.evaluation import evaluate, load_policy
    from explore_agents.runs.report import report
    from explore_agents.runs.sweep import sweep
    from explore_agents.runs.training import train

__all__ = [
    "DQN",
    "DQNSIL",
    "PPO",
    "AcrossRanks",
    "Agent",
    "AgentSettings",
    "Policy",
    "evaluate",
    "evaluate_policy",
    "load_policy",
    "register_agent",
    "report",
    "sweep",
    "train",
]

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
    "load_policy": "runs.evaluation",
    "register_agent": "runs.config",
    "report": "runs.report",
    "sweep": "runs.sweep",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `explore --help` does not wait for torch."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
