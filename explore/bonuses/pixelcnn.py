"""Pseudo-counts from a PixelCNN."""

from typing import Any

from gymnasium import Space

from explore.bonuses.base.counting import CountingBonus
from explore.core.options import Count, Flag, Weight, checked_options
from explore.core.seeding import generator
from explore.models.counters import DensityCounter
from explore.models.pixelcnn import PixelCNNModel


class PixelCNN(CountingBonus):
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
    stateful = ("counter.models", "counter.steps_learned")
    _reads_pixels = _needs_an_image = _uploads_frames = True

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gain_decay: Weight | None = 0.1,
        side: Count = 42,
        learning_rate: Weight = 1e-3,
        approximate: Flag = False,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.observations.require_one_image("pixelcnn")
        self.side, self.learning_rate, self.approximate = side, learning_rate, approximate
        random = generator(self.seed, "pixelcnn")
        model = PixelCNNModel(self.observations, side, learning_rate, approximate, random)
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}
