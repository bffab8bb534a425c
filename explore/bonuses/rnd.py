"""Random network distillation."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from gymnasium import Space
from torch import nn

from explore.core.arrays import Array
from explore.core.bonus import Bonus, Reads
from explore.core.options import Count, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.state import Saved, Stateful
from explore.core.transitions import Batch
from explore.networks.layers import NATURE_CONVS, SMALL_CONVS, Stem, in_chunks, is_frame, mlp
from explore.networks.statistics import Standardiser
from explore.networks.training import TRAINER_STATE, BatchSize, Epochs, Trainer
from explore.spaces.features import fixed_features

_NETWORKS = ("features", "standardise", "target", "predictor")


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
    normalize_by_default = tensors = has_fast_paths = True
    stateful: ClassVar[Saved] = (*TRAINER_STATE, *(f"distillation.{name}" for name in _NETWORKS))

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
        reads = Reads(linear_range=math.inf, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.distillation = Distillation(
            self, side, width, learning_rate, precision, encoder, batch_size, epochs, buffer_size
        )
        self.trainer = self.distillation.trainer
        self.side = self.distillation.side
        self.width = self.distillation.width
        self.learning_rate = self.trainer.optimiser.learning_rate

    def reward(self, batch: Batch) -> Array:
        return self.distillation.of_successors(batch, keep=False)

    def visit(self, batch: Batch) -> Array:
        return self.distillation.of_successors(batch, keep=True)

    def update(self) -> dict[str, float]:
        return self.distillation.fit()


class Distillation(Stateful):
    """RND's two networks, on the observations of `bonus`. `RND` describes the options."""

    stateful = (*TRAINER_STATE, *_NETWORKS)

    def __init__(
        self,
        bonus: Bonus,
        side: int | None,
        width: int | None,
        learning_rate: float | None,
        precision: str,
        encoder: nn.Module | None,
        *sizes: int,
    ) -> None:
        small_networks = bonus.observations.has_format_3_defaults
        self.side = side = side or (42 if small_networks else 84)
        self.features = fixed_features(bonus.observations, bonus.device, encoder, side=side, newest=True)
        self.standardise = Standardiser(self.features.shapes, bonus.device)
        has_frames = any(map(is_frame, self.features.shapes))
        large = has_frames and (side > 42 or not small_networks)
        self._convs = NATURE_CONVS if large else SMALL_CONVS
        self.width = width or (512 if large else 128)
        if learning_rate is None:
            learning_rate = 1e-4 if large else 1e-3
        with seeded_weights(bonus.seed, "rnd"):
            # Without convolutions the target needs a hidden layer, or it would be linear and learned at once.
            self.target = self._network([self.width] * (1 if has_frames else 2)).requires_grad_(False)
            self.predictor = self._network([self.width] * 3)
        self.trainer = Trainer(bonus, self.predictor, learning_rate, *sizes, precision=precision)

    def of_successors(self, batch: Batch, keep: bool) -> torch.Tensor:
        return self.errors(self.features.pack(batch.with_frames_in_place().next_obs), keep)

    def errors(self, packed: Sequence[torch.Tensor], keep: bool = False) -> torch.Tensor:
        """[B] mean squared errors. With `keep`, the next update fits on these rows."""
        error, target = in_chunks(self._error_and_target, packed)
        if keep:
            self.trainer.buffer.add([*packed, target])
        return error

    def fit(self) -> dict[str, float]:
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
            target = self.target(inputs)
            predicted = self.predictor(inputs)
        return (predicted - target).square().mean(dim=1), target

    def _inputs(self, packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self.standardise(self.features.unpack(packed))

    def _network(self, widths: list[int]) -> nn.Module:
        stem = Stem(self.features.shapes, self._convs, lambda: nn.LeakyReLU(0.2, inplace=True))
        return nn.Sequential(stem, mlp([stem.width, *widths], last_gain=2**0.5)).to(self.features.device)
