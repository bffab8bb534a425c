"""Deep Q-learning (Mnih et al. 2015), with double Q, n-step and mixed Monte Carlo targets."""

from explore_agents.dqn.agent import DQN

__all__ = ["DQN"]
