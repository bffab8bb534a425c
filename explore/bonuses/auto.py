"""bonus="auto": the bonus to start with, chosen from the observation space."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.bonuses.composite import Composite
from explore.bonuses.cts import CTS
from explore.bonuses.noveld import NovelD
from explore.bonuses.tiles import Tiles
from explore.core.arrays import NumpyArray
from explore.core.bonus import Bonus
from explore.core.errors import unknown
from explore.core.schedule import AUTO
from explore.networks.layers import is_frame
from explore.spaces import Codec, Layout
from explore.spaces.codec import READING
from explore.spaces.leaves import Codes

_CHOICES: dict[str, type[Bonus]] = {"cts": CTS, "noveld": NovelD, "tiles": Tiles}


class Auto(Composite):
    """`cts` for frames, `noveld` for a grid of category codes, and otherwise `tiles`. Default beta: "auto".

    Args:
        chosen: that choice, as a run records it. If it is left out, the choice is made and printed.
    """

    has_fast_paths = True

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        chosen: str | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        keys: Sequence[str] | None = None,
        layout: Layout = None,
        reading: int = READING,
    ) -> None:
        seen_as: dict[str, Any] = {"keys": keys, "layout": layout, "reading": reading}
        if chosen is None:
            chosen, reason = _choice(Codec(observation_space, warn=False, **seen_as))
            print(f"The bonus is {chosen}, because the observation has {reason}.", file=sys.stderr)
        if chosen not in list(_CHOICES):
            raise unknown("chosen bonus", chosen, _CHOICES)
        part = _CHOICES[chosen](observation_space, action_space, seed=seed, device=device, **seen_as)
        super().__init__(part)
        self.chosen, self.default_beta, self.normalize_by_default = chosen, AUTO, part.normalize_by_default

    def device_part(self, device: torch.device) -> Bonus | None:
        return self.parts[0].device_part(device) if self.has_fast_paths else None

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards[0])


def _choice(codec: Codec) -> tuple[str, str]:
    if any(is_frame((1, image.height, image.width)) for image in codec.images):
        return "cts", "frames"
    if any(isinstance(leaf, Codes) for leaf in codec.leaves):
        return "noveld", "a grid of category codes"
    return "tiles", "neither frames nor a grid of category codes"
