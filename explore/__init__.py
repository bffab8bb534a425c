"""Exploration bonuses for reinforcement learning. The names below are the public surface."""

import importlib

from explore.bonus import Bonus
from explore.bonuses.ae_hash import AEHash
from explore.bonuses.bass import BASS
from explore.bonuses.cfn import CFN
from explore.bonuses.composite import Clipped, Product, Sum
from explore.bonuses.count import Count
from explore.bonuses.cts import CTS
from explore.bonuses.disagreement import Disagreement
from explore.bonuses.e3b import E3B
from explore.bonuses.empowerment import Empowerment
from explore.bonuses.icm import ICM
from explore.bonuses.ngu import NGU
from explore.bonuses.normalized import Normalized
from explore.bonuses.noveld import NovelD
from explore.bonuses.per_reward import PerReward
from explore.bonuses.pixelcnn import PixelCNN
from explore.bonuses.pseudo_count import PseudoCount
from explore.bonuses.re3 import RE3
from explore.bonuses.ride import RIDE
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.vime import VIME
from explore.capacity import channel_capacity, exact_empowerment
from explore.check import BonusCheckError, check_bonus
from explore.check_density import check_density_model
from explore.errors import InputError, ReadingWarning
from explore.models.density import DensityModel
from explore.registry import make_bonus, register_bonus
from explore.schedule import LinearSchedule
from explore.state import load_state, save_state
from explore.transitions import Batch, Transitions
from explore.wrappers import wrap

__all__ = [
    "BASS",
    "CFN",
    "CTS",
    "E3B",
    "ICM",
    "NGU",
    "RE3",
    "RIDE",
    "RND",
    "VIME",
    "AEHash",
    "Batch",
    "Bonus",
    "BonusCheckError",
    "Clipped",
    "Count",
    "DensityModel",
    "Disagreement",
    "Empowerment",
    "InputError",
    "LinearSchedule",
    "Normalized",
    "NovelD",
    "PerReward",
    "PixelCNN",
    "Product",
    "PseudoCount",
    "ReadingWarning",
    "SimHash",
    "Sum",
    "Transitions",
    "channel_capacity",
    "check_bonus",
    "check_density_model",
    "exact_empowerment",
    "load_state",
    "make_bonus",
    "register_bonus",
    "save_state",
    "wrap",
]


def __getattr__(name: str) -> object:
    """`explore.sb3` is imported on first use, since Stable-Baselines3 is optional."""
    if name != "sb3":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("explore.sb3")
