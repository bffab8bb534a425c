"""Exploration bonuses for reinforcement learning. The names below are the public surface."""

from explore.bonus import Bonus
from explore.bonuses.composite import Clipped, Product, Sum
from explore.bonuses.count import Count
from explore.bonuses.cts import CTS
from explore.bonuses.normalized import Normalized
from explore.bonuses.pseudo_count import PseudoCount
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.check import BonusCheckError, check_bonus
from explore.errors import InputError
from explore.models.density import DensityModel
from explore.registry import make_bonus, register_bonus
from explore.state import load_state, save_state
from explore.transitions import Batch, Transitions
from explore.wrappers import wrap

__all__ = [
    "CTS",
    "RND",
    "Batch",
    "Bonus",
    "BonusCheckError",
    "Clipped",
    "Count",
    "DensityModel",
    "InputError",
    "Normalized",
    "Product",
    "PseudoCount",
    "SimHash",
    "Sum",
    "Transitions",
    "check_bonus",
    "load_state",
    "make_bonus",
    "register_bonus",
    "save_state",
    "wrap",
]
