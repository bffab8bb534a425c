"""Exploration bonuses for reinforcement learning. The names below are the public surface."""

import importlib

from explore import networks
from explore.bonuses.ae_hash import AEHash
from explore.bonuses.bass import BASS
from explore.bonuses.capacity import channel_capacity, exact_empowerment
from explore.bonuses.cfn import CFN
from explore.bonuses.composite import Clipped, Normalized, PerReward, Product, Sum
from explore.bonuses.count import Count
from explore.bonuses.counting import DensityModel, PseudoCount
from explore.bonuses.cts import CTS
from explore.bonuses.disagreement import Disagreement
from explore.bonuses.e3b import E3B
from explore.bonuses.empowerment import Empowerment
from explore.bonuses.etd import ETD
from explore.bonuses.first_visit import FirstVisit
from explore.bonuses.icm import ICM
from explore.bonuses.ngu import NGU
from explore.bonuses.noveld import NovelD
from explore.bonuses.pixelcnn import PixelCNN
from explore.bonuses.re3 import RE3
from explore.bonuses.registry import make_bonus, register_bonus
from explore.bonuses.ride import RIDE
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.tiles import Tiles
from explore.bonuses.vime import VIME
from explore.checks import BonusCheckError, check_bonus, check_density_model
from explore.core.bonus import Bonus, Reads
from explore.core.errors import InputError, ReadingWarning
from explore.core.schedule import LinearSchedule
from explore.core.state import load_state, save_state
from explore.core.transitions import Batch, Transitions
from explore.reward import IntrinsicReward
from explore.steps.decoder import StepDecoder
from explore.wrappers import wrap

__all__ = [
    "BASS",
    "CFN",
    "CTS",
    "E3B",
    "ETD",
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
    "FirstVisit",
    "InputError",
    "IntrinsicReward",
    "LinearSchedule",
    "Normalized",
    "NovelD",
    "PerReward",
    "PixelCNN",
    "Product",
    "PseudoCount",
    "ReadingWarning",
    "Reads",
    "SimHash",
    "StepDecoder",
    "Sum",
    "Tiles",
    "Transitions",
    "channel_capacity",
    "check_bonus",
    "check_density_model",
    "exact_empowerment",
    "load_state",
    "make_bonus",
    "networks",
    "register_bonus",
    "save_state",
    "wrap",
]


def __getattr__(name: str) -> object:
    """`explore.sb3` is imported on first use, since Stable-Baselines3 is optional."""
    if name != "sb3":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("explore.sb3")
