"""Agents that learn from a task's reward and a bonus, and the runs that train them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from explore_agents.dqn import DQN
    from explore_agents.dqn_sil import DQNSIL
    from explore_agents.ppo import PPO
    from explore_agents.ranks import AcrossRanks
    from explore_agents.runs.evaluation import evaluate
    from explore_agents.runs.reports.writing import report
    from explore_agents.runs.sweeps.running import sweep
    from explore_agents.runs.training import train

__all__ = ["DQN", "DQNSIL", "PPO", "AcrossRanks", "evaluate", "report", "sweep", "train"]

_HOMES = {
    "DQN": "dqn",
    "DQNSIL": "dqn_sil",
    "PPO": "ppo",
    "AcrossRanks": "ranks",
    "evaluate": "runs.evaluation",
    "report": "runs.reports.writing",
    "sweep": "runs.sweeps.running",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `explore --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
