"""Pseudo-counts from any density model."""

from typing import Any

from gymnasium import Space

from explore.bonuses.base.counting import CountingBonus
from explore.core.errors import InputError
from explore.core.options import Weight, checked_options
from explore.models.counters import DensityCounter
from explore.models.density import DensityModel


class PseudoCount(CountingBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from your own density model (Bellemare et al. 2016). Default beta: 0.05.

    Args:
        model: an `explore.DensityModel`, which is given NumPy batches. A copy is trained.
        gain_decay: c, for a gain that is scaled by c/√n at the model's n-th step (Ostrovski et al. 2017).
    """

    default_beta = 0.05
    stateful = ("counter.models", "counter.steps_learned")

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        model: DensityModel,
        gain_decay: Weight | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        if not isinstance(model, DensityModel):
            raise InputError(f"model must be an explore.DensityModel, not {model!r}.")
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)
