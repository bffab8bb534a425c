"""Random network distillation."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from gymnasium import Space
from torch import nn

from explore.core.arrays import Array
from explore.core.bonus import Bonus
from explore.core.options import Count, Weight, Width, checked_options
from explore.core.seeding import seeded_weights
from explore.core.state import Saved
from explore.core.transitions import Batch
from explore.networks.layers import NATURE_CONVS, SMALL_CONVS, Stem, in_chunks, is_frame, mlp
from explore.networks.statistics import Standardiser
from explore.networks.training import TRAINER_STATE, BatchSize, Epochs, Trainer
from explore.spaces.features import fixed_features


class RND(Bonus):
    """b = mean((predictor(x) − target(x))²), with the target random and frozen (Burda et al. 2019).

    x is s′ (of an image, the newest frame in grey), standardised entry by entry and
    clipped to ±5. The statistics move only in `update`. Default beta: 1, after normalising.

    Args:
        side: frames are area-resized to at most this many pixels each way, by default 42. Larger frames
            get the paper's convolutions, which at 84 cost five times as much.
        width: of the hidden layers and the output. By default 512 with those, otherwise 128.
        learning_rate: Adam's. By default 1e-4 with those, otherwise 1e-3.
        precision: "bf16" runs hidden layers in bfloat16, as a faster approximation.
        encoder: a module whose output is used as x. A frozen copy is kept.
        batch_size, epochs, buffer_size: as for `Trainer`.
    """

    default_beta = 1.0
    normalize_by_default = tensors = True
    _uploads_frames = True
    _linear_range, _reads_pixels = math.inf, True
    stateful: ClassVar[Saved] = (*TRAINER_STATE, "features", "standardise", "target", "predictor")

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        side: Count | None = None,
        width: Width | None = None,
        learning_rate: Weight | None = None,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        small_networks = self.observations.reading > 2
        self.side = side = side or (42 if small_networks else 84)
        self.features = fixed_features(self.observations, self.device, encoder, side=side, newest=True)
        self.standardise = Standardiser(self.features.shapes, self.device)
        has_frames = any(map(is_frame, self.features.shapes))
        large = has_frames and (side > 42 or not small_networks)
        self._convs = NATURE_CONVS if large else SMALL_CONVS
        self.width = width or (512 if large else 128)
        self.learning_rate = (1e-4 if large else 1e-3) if learning_rate is None else learning_rate
        with seeded_weights(self.seed, "rnd"):
            # Without convolutions the target needs a hidden layer, or it would be linear and learned at once.
            self.target = self._network([self.width] * (1 if has_frames else 2)).requires_grad_(False)
            self.predictor = self._network([self.width] * 3)
        self.trainer = Trainer(
            self, self.predictor, self.learning_rate, batch_size, epochs, buffer_size, precision=precision
        )

    def reward(self, batch: Batch) -> Array:
        return self.errors(self.features.pack(batch.next_obs))

    def visit(self, batch: Batch) -> Array:
        return self.errors(self.features.pack(batch.next_obs), keep=True)

    def errors(self, packed: Sequence[torch.Tensor], keep: bool = False) -> torch.Tensor:
        """[B] mean squared errors. With `keep`, the next update fits on these rows."""
        error, target = in_chunks(self._error_and_target, packed)
        if keep:
            self.trainer.buffer.add([*packed, target])
        return error

    def update(self) -> dict[str, float]:
        self._end_warm_up()
        chunks, losses = self.trainer.new_rows(), None
        if self.standardise.count:  # the kept targets belong to these statistics, which must not move yet
            losses = self.trainer.fit(self.losses)
        for *packed, _ in chunks:
            self.standardise.add(self.features.unpack(packed))
        if losses is not None:
            return losses
        for *packed, target in chunks:  # the first rows were scored before there were statistics
            with self.trainer.computing():
                target.copy_(self.target(self._inputs(packed)))
        return self.trainer.fit(self.losses)

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        *packed, target = rows
        return {"rnd": nn.functional.mse_loss(self.predictor(self._inputs(packed)), target)}

    def _error_and_target(self, packed: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self._inputs(packed)
        with self.trainer.computing():
            target, predicted = self.target(inputs), self.predictor(inputs)
        return (predicted - target).square().mean(dim=1), target

    def _inputs(self, packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self.standardise(self.features.unpack(packed))

    def _network(self, widths: list[int]) -> nn.Module:
        stem = Stem(self.features.shapes, self._convs, lambda: nn.LeakyReLU(0.2, inplace=True))
        return nn.Sequential(stem, mlp([stem.width, *widths], last_gain=2**0.5)).to(self.device)
