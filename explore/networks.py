"""Parts for the networks of your own bonus or agent."""

from explore.models.moments import Standardiser
from explore.models.networks import GRID_CONVS, NATURE_CONVS, SMALL_CONVS, Conv, Stem, mlp
from explore.spaces import Features

__all__ = ["GRID_CONVS", "NATURE_CONVS", "SMALL_CONVS", "Conv", "Features", "Standardiser", "Stem", "mlp"]
