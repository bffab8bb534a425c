"""Pseudo-counts from a PixelCNN."""

from typing import Any

from gymnasium import Space

from explore.bonuses.pseudo_count import DensityBonus
from explore.errors import flag, integer, number
from explore.models.pixelcnn import PixelCNNModel
from explore.seeding import generator


class PixelCNN(DensityBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from the gain c·PG/√n of one optimiser step (Ostrovski et al. 2017).

    It takes one image, and learns inside `observe`, a frame at a time. Default beta: 1.

    Args:
        gain_decay: c.
        side: frames are area-resized to at most this many pixels each way, then cut to 8 grey levels.
        learning_rate: RMSProp's.
        approximate: take the gain to first order, which saves the second forward pass. Learning is the same.
    """

    default_beta = 1.0
    tensors = True
    rescorable = False
    _reads_pixels = _needs_an_image = True

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gain_decay: float | None = 0.1,
        side: int = 42,
        learning_rate: float = 1e-3,
        approximate: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, gain_decay=gain_decay, **common)
        self.observations.require_one_image("pixelcnn")
        self.side, self.learning_rate = integer("side", side), number("learning_rate", learning_rate, low=0)
        self.approximate = flag("approximate", approximate)
        random = generator(self.seed, "pixelcnn")
        self.use(
            PixelCNNModel(
                self.observations, self.side, self.learning_rate, self.approximate, random, self.device
            )
        )

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}
