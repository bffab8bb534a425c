"""Counts of an autoencoder's binary codes."""

import copy
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.bonuses.counting import CountingBonus, KeyCounter, Megabytes
from explore.bonuses.simhash import Hyperplanes
from explore.core.arrays import Array, NumpyArray, Tree, to_tensor
from explore.core.bonus import Reads
from explore.core.options import Count, Weight
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import SMALL_CONVS, Stem, in_chunks, mlp
from explore.networks.statistics import Standardiser
from explore.networks.training import POOL_STATE, BatchSize, Epochs, Trainer
from explore.spaces import Features
from explore.spaces.features import LEVELS, Symbols

_SIDE, _HIDDEN = 42, 256


class AEHash(CountingBonus):
    """b = 1/√N(SimHash(round(z(s′)))), with z an autoencoder's sigmoid code (Tang et al. 2017).

    The autoencoder's loss is the symbols' negative log-likelihood, decoded from z plus uniform noise,
    and (λ/K)·Σ min(z², (1 − z)²). Both terms push z towards 0 or 1.
    Default beta: 0.01 with images, otherwise 0.1.

    Args:
        code_size: K, the length of z.
        bits: the length that the rounded code is hashed down to.
        noise: the half-width of the noise on z in training.
        binary_weight: λ.
        retrain_every: retraining changes the codes, so that old states look new. It waits until the
            rows seen have doubled, or grown by this many.
        sketch_megabytes: count in this much memory, however many states come. Counts may then be too high.
        batch_size, epochs, buffer_size, pool_size: as for `Trainer`.
    """

    tensors = learned_keys = True
    stateful = (*POOL_STATE, "counter.table", "standardise", "encoder", "decoder", "hasher", "planes")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        code_size: Annotated[Count, Field(le=4096)] = 256,
        bits: Annotated[Count, Field(le=4096)] = 64,
        noise: Weight = 0.3,
        binary_weight: Weight = 10.0,
        retrain_every: Count = 30_000,
        learning_rate: Weight = 3e-4,
        sketch_megabytes: Megabytes | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        pool_size: Count = 100_000,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=math.inf, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.counter = KeyCounter(self, sketch_megabytes)
        self.default_beta = 0.01 if self.observations.images else 0.1
        self.code_size, self.bits, self.retrain_every = code_size, bits, retrain_every
        self.noise, self.binary_weight = noise, binary_weight
        self.features = Features(self.observations, self.device, side=_SIDE, newest=True)
        self.symbols = Symbols(self.observations, _SIDE)
        self.standardise = Standardiser(self.features.shapes, self.device)
        with seeded_weights(self.seed, "ae-hash"):
            stem = Stem(self.features.shapes, SMALL_CONVS)
            self.encoder = nn.Sequential(stem, mlp([stem.width, _HIDDEN, self.code_size], last_gain=1.0))
            self.decoder = mlp([self.code_size, _HIDDEN, LEVELS * self.symbols.count], last_gain=0.1)
        networks = nn.ModuleList([self.encoder, self.decoder])
        self.trainer = Trainer(self, networks, learning_rate, batch_size, epochs, buffer_size, pool_size)
        # Hashing is in float64, where rounding that varies with batch size is too small to flip a bit.
        self.hasher = copy.deepcopy(self.encoder).double().requires_grad_(False)
        self.planes = Hyperplanes(
            self.code_size, self.bits, self.trainer.random, self.device, byte_inputs=True
        )

    def state_keys(self, obs: Tree) -> NumpyArray:
        return self.planes(in_chunks(self._rounded_code, self.features.pack(obs))[0])

    def visit(self, batch: Batch) -> Array:
        states = batch.obs if self.state_action else batch.next_obs
        symbols = to_tensor(self.symbols(self.observations.split(states)), self.device)
        self.trainer.buffer.add([*self.features.pack(states), symbols])
        return super().visit(batch)

    def update(self) -> dict[str, float]:
        trainer = self.trainer
        if len(trainer.buffer) < max(
            1, min(self.standardise.count, self.retrain_every, trainer.buffer.capacity)
        ):
            return {}
        for *packed, _ in trainer.new_rows():
            self.standardise.add(self.features.unpack(packed))
        losses = trainer.fit(self.losses)
        self.hasher.load_state_dict(self.encoder.state_dict())
        return losses

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        *packed, symbols = rows
        code = self.encoder(self.standardise(self.features.unpack(packed))).sigmoid()
        noise = self.trainer.random.uniform(-self.noise, self.noise, code.shape).astype(np.float32)
        logits = self.decoder(code + to_tensor(noise, self.device)).view(len(code), LEVELS, -1)
        return {
            "ae_reconstruction": nn.functional.cross_entropy(logits, symbols.long(), reduction="sum")
            / len(code),
            "ae_binary": self.binary_weight * torch.minimum(code, 1 - code).square().mean(),
        }

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "code_size": self.code_size, "bits": self.bits}

    def _rounded_code(self, packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """round(z), as the bytes that stand for ±1."""
        inputs = [part.double() for part in self.standardise(self.features.unpack(packed))]
        return [(self.hasher(inputs) > 0).byte() * 255]
