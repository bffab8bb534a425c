"""Gymnasium's mountain cars (Moore 1990), with a reward only at the flag.

They test exploration in a continuous state: the car must first drive away from the flag to gain speed,
and nothing says so. With no cost per step or per push, a bonus is the only guide.
"""

from typing import Any

from gymnasium.envs.classic_control import Continuous_MountainCarEnv, MountainCarEnv


class SparseMountainCar(MountainCarEnv):
    """Three actions: push left, coast, push right. Reaching the flag gives 1 and ends the episode."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, arrived, truncated, info = super().step(action)
        return obs, float(arrived), arrived, truncated, info


class SparseMountainCarContinuous(Continuous_MountainCarEnv):
    """A force from −1 to 1. Reaching the flag gives 1 and ends the episode."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, arrived, truncated, info = super().step(action)
        return obs, float(arrived), arrived, truncated, info
