"""Proximal policy optimisation (Schulman et al. 2017), with value heads for task and bonus."""

from explore_agents.ppo.agent import PPO

__all__ = ["PPO"]
