"""What this project knows about Montezuma's Revenge."""

import numpy as np
from numpy.typing import NDArray

GAME = "montezuma_revenge"


def room(ram: NDArray[np.uint8]) -> int:
    """From 0 to 23. The game starts in room 1."""
    return int(ram[3])
