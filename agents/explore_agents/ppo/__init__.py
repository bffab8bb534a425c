"""Proximal policy optimisation (Schulman et al. 2017), with one value head for the task and one for the bonus."""

from explore_agents.ppo.agent import PPO

__all__ = ["PPO"]
