"""Parts for the networks of your own bonus or agent."""

from explore.networks.layers import GRID_CONVS, NATURE_CONVS, SMALL_CONVS, Conv, Stem, mlp
from explore.networks.statistics import Standardiser
from explore.spaces import Features

__all__ = ["GRID_CONVS", "NATURE_CONVS", "SMALL_CONVS", "Conv", "Features", "Standardiser", "Stem", "mlp"]
