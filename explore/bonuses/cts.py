"""Pseudo-counts from context tree switching."""

from typing import Any

from gymnasium import Space

from explore.bonuses.base.counting import CountingBonus
from explore.core.arrays import NumpyArray, Tree
from explore.core.options import Count, Weight, checked_options
from explore.models.counters import DensityCounter
from explore.models.cts import CTSModel


class CTS(CountingBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from a CTS model (Bellemare et al. 2016).

    Default beta: 0.01 with images, otherwise 0.05.

    Args:
        side: frames are area-resized to at most this many pixels each way, then cut to 8 grey levels.
        gain_decay: c, for a gain that is scaled by c/√n at the model's n-th step (Ostrovski et al. 2017).
    """

    tensors = True
    counter: DensityCounter
    stateful = ("counter.models", "counter.steps_learned")
    _linear_range = 1.0
    _reads_pixels = _uploads_frames = True

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        side: Count = 42,
        gain_decay: Weight | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.default_beta, self.side = 0.01 if self.observations.images else 0.05, side
        self._convolves = False
        model = CTSModel(self.observations, side, self.device)
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        model = self.counter.models[0]
        assert isinstance(model, CTSModel)
        return dict(zip(["novelty/surprise"], model.surprise(obs), strict=False))

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}
