"""Reading 1: how release 0.1 read observations. What it saved means something only when read so.

It also took every declared bound at its word, and so has no `MeasuredNumbers`.
"""

import torch
from gymnasium import spaces

from explore.spaces.images import Image
from explore.spaces.layouts import guess_axes, is_small_grid


def guess_layout(space: spaces.Box) -> str:
    axes = guess_axes(space) or "vector"
    return "codes" if axes == "HWC" and is_small_grid(space, *space.shape) else axes


class DeclaredImage(Image):
    """Has the range that its space declares, and no alpha plane."""

    def _range_of(self, planes: torch.Tensor) -> tuple[float, float]:
        return self.darkest, self.brightest

    def _may_have_alpha(self) -> bool:
        return False
