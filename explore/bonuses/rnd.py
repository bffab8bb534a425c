"""Random network distillation."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from gymnasium import Space
from torch import nn

from explore.arrays import Array
from explore.bonuses.fitted import FittedBonus
from explore.errors import integer
from explore.models.chunks import in_chunks
from explore.models.moments import Standardiser
from explore.models.networks import NATURE_CONVS, WIDEST_LAYER, Stem, is_frame, mlp
from explore.models.precision import resolve_precision
from explore.seeding import seeded_weights
from explore.spaces.features import fixed_features
from explore.transitions import Batch


class RND(FittedBonus):
    """b = mean((predictor(x) − target(x))²), with the target random and frozen (Burda et al. 2019).

    x is s′ (of an image, the newest frame in grey), standardised entry by entry and
    clipped to ±5. The statistics move only in `update`. Default beta: 1, after normalising.

    Args:
        side: frames are area-resized to at most this many pixels each way.
        width: of the hidden layers and the output. By default 512 with frames, otherwise 128.
        learning_rate: Adam's. By default 1e-4 with frames, otherwise 1e-3.
        precision: "bf16" runs hidden layers in bfloat16, as a faster approximation.
        encoder: a module whose output is used as x. A frozen copy is kept.
    """

    default_beta = 1.0
    stateful: ClassVar[tuple[str, ...]] = ("features", "standardise", "target", "predictor")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        side: int = 84,
        width: int | None = None,
        learning_rate: float | None = None,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.dtype = resolve_precision(precision, self.device)
        self.side = integer("side", side)
        self.features = fixed_features(self.observations, self.device, encoder, side=self.side, newest=True)
        self.standardise = Standardiser(self.features.shapes, self.device)
        has_frames = any(map(is_frame, self.features.shapes))
        self.width = width = (
            (512 if has_frames else 128) if width is None else integer("width", width, high=WIDEST_LAYER)
        )
        with seeded_weights(self.seed, "rnd"):
            # Without convolutions the target needs a hidden layer, or it would be linear and learned at once.
            self.target = self._network([width] * (1 if has_frames else 2)).requires_grad_(False)
            self.predictor = self._network([width] * 3)
        self.optimise(
            self.predictor, (1e-4 if has_frames else 1e-3) if learning_rate is None else learning_rate
        )

    def reward(self, batch: Batch) -> Array:
        return self.errors(self.features.pack(batch.next_obs))

    def visit(self, batch: Batch) -> Array:
        return self.errors(self.features.pack(batch.next_obs), keep=True)

    def errors(self, packed: Sequence[torch.Tensor], keep: bool = False) -> torch.Tensor:
        """[B] mean squared errors. With `keep`, the next update fits on these rows."""
        error, target = in_chunks(self._error_and_target, packed)
        if keep:
            self.buffer.add([*packed, target])
        return error

    def fit(self) -> dict[str, float]:
        # The kept targets belong to the statistics that scored them, so those move only after fitting.
        if self.standardise.count:
            losses = super().fit()
            self._update_moments()
            return losses
        # The first rows were scored before there were statistics, so their targets are redone.
        self._update_moments()
        for *packed, target in self.buffer.chunks(self.batch_size):
            with self.computing():
                target.copy_(self.target(self._inputs(packed)))
        return super().fit()

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        *packed, target = rows
        return {"rnd": nn.functional.mse_loss(self.predictor(self._inputs(packed)), target)}

    def _error_and_target(self, packed: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self._inputs(packed)
        with self.computing():
            target, predicted = self.target(inputs), self.predictor(inputs)
        return (predicted - target).square().mean(dim=1), target

    def _inputs(self, packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self.standardise(self.features.unpack(packed))

    def _update_moments(self) -> None:
        for *packed, _ in self.buffer.chunks(self.batch_size):
            self.standardise.add(self.features.unpack(packed))

    def _network(self, widths: list[int]) -> nn.Module:
        stem = Stem(self.features.shapes, NATURE_CONVS, lambda: nn.LeakyReLU(0.2, inplace=True))
        return nn.Sequential(stem, mlp([stem.width, *widths], last_gain=2**0.5)).to(self.device)
