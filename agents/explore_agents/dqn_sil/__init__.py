"""DQN with self-imitation: a Q-network explores, and a policy learns from what earned reward."""

from explore_agents.dqn_sil.agent import DQNSIL

__all__ = ["DQNSIL"]
