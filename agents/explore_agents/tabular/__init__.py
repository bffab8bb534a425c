"""Tabular agents, on any env with discrete actions whose observations can be turned into cells."""

from explore_agents.tabular.mbie_eb import MBIEEB
from explore_agents.tabular.planners import BEB, E3, MBIE, Frequency, Recency, RMax
from explore_agents.tabular.q_learning import QLearning
from explore_agents.tabular.still_precup import still_precup_policy
from explore_agents.tabular.uct import UCT, uct_in_env, uct_in_model

__all__ = [
    "BEB",
    "E3",
    "MBIE",
    "MBIEEB",
    "UCT",
    "Frequency",
    "QLearning",
    "RMax",
    "Recency",
    "still_precup_policy",
    "uct_in_env",
    "uct_in_model",
]
