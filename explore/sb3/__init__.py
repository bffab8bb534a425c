"""Bonuses for Stable-Baselines3, which `pip install explore-rl[sb3]` brings."""

from explore.sb3.attaching import attach, detach
from explore.sb3.layer import BonusVecEnv as BonusVecEnv
from explore.sb3.layer import wrap_vec_env as wrap_vec_env

__all__ = ["attach", "detach"]
