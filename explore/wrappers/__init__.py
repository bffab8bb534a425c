"""Envs whose reward includes a bonus. Stable-Baselines3's are in `explore.sb3`."""

from explore.wrappers.base import BonusWrapperBase
from explore.wrappers.gymnasium import _rebuild as _rebuild  # saved env specs name it
from explore.wrappers.wrap import wrap

__all__ = ["BonusWrapperBase", "wrap"]
