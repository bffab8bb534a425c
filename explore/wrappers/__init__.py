"""Envs whose reward includes a bonus. Stable-Baselines3's are in `explore.sb3`."""

from explore.wrappers.base import (
    EXTRINSIC,
    INTRINSIC,
    BonusWrapperBase,
    find_wrapper,
    find_wrappers,
    refuse_second_bonus,
)
from explore.wrappers.gymnasium import BonusWrapper, VectorBonusWrapper
from explore.wrappers.gymnasium import _rebuild as _rebuild  # saved env specs name it
from explore.wrappers.wrap import wrap

__all__ = [
    "EXTRINSIC",
    "INTRINSIC",
    "BonusWrapper",
    "BonusWrapperBase",
    "VectorBonusWrapper",
    "find_wrapper",
    "find_wrappers",
    "refuse_second_bonus",
    "wrap",
]
