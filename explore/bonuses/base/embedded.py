"""What the bonuses on an inverse-dynamics embedding share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.core.arrays import NumpyArray, to_tensor
from explore.core.bonus import Bonus
from explore.core.options import Count, Weight, checked_options
from explore.core.seeding import seeded_weights
from explore.core.state import Saved
from explore.core.transitions import Batch
from explore.models.buffer import split_evenly
from explore.models.chunks import in_chunks
from explore.models.embedding import Embedding, InverseModel
from explore.models.successors import Packed, at_starts
from explore.models.trainer import TRAINER_STATE, BatchSize, Epochs, Trainer
from explore.spaces import Features

_RUN = 16  # consecutive steps that stay together in a minibatch of frames, to share their embeddings


class EmbeddedBonus(Bonus):
    """Trains φ to tell a from φ(s) and φ(s′), so that it keeps what actions change and can ignore the rest.

    Args:
        width: the length of φ.
        learning_rate: Adam's. By default 1e-4 with frames, otherwise 1e-3.
        precision: "bf16" runs hidden layers in bfloat16, as a faster approximation.
        encoder: a module to use as the first part of φ. A copy is trained.
        batch_size, epochs, buffer_size: as for `Trainer`.
    """

    name: ClassVar[str]
    """Of its losses and its random stream."""
    usual_widths: ClassVar[tuple[int, int]] = (64, 288)
    """Without frames, and with."""
    forward_loss_trains_embedding = False
    """If so, that keeps φ small, and it is not normalised."""
    normalize_by_default = tensors = True
    _linear_range, _reads_pixels = math.inf, True
    stateful: ClassVar[Saved] = (*TRAINER_STATE, "embedding", "inverse_model")

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        width: int | None = None,
        learning_rate: Weight | None = None,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.action_features = Features(self.actions, self.device, centred=True)
        self.forward_loss_trains_embedding &= self.observations.reading > 2
        layer_norm = not self.forward_loss_trains_embedding
        with seeded_weights(self.seed, self.name):
            self.embedding = Embedding(
                self.observations, self.device, width, self.usual_widths, encoder, layer_norm
            )
            self.width = self.embedding.width
            self.inverse_model = InverseModel(self.width, self.actions)
            networks = nn.ModuleList([self.embedding.network, self.inverse_model, *self.more_networks()])
        default_rate = 1e-4 if self.embedding.has_frames else 1e-3
        self.learning_rate = default_rate if learning_rate is None else learning_rate
        self.trainer = Trainer(
            self, networks, self.learning_rate, batch_size, epochs, buffer_size, precision=precision
        )

    def more_networks(self) -> list[nn.Module]:
        """Hook: build whatever else `losses` trains."""
        return []

    def pack(self, batch: Batch, keep: bool) -> tuple[Packed, torch.Tensor, Packed]:
        """The batch's obs, action and next_obs as the networks take them. With `keep`, `update` will fit on them."""
        obs, next_obs = self.embedding.pack(batch.obs), self.embedding.pack(batch.next_obs)
        [action] = self.action_features(batch.action)
        if keep:
            self.trainer.buffer.add([*obs, action, *next_obs, to_tensor(batch.env, self.device)])
        return obs, action, next_obs

    def embed(self, packed: Packed) -> torch.Tensor:
        with self.trainer.computing():
            return in_chunks(lambda chunk: [self.embedding(chunk)], packed)[0]

    def embed_both(self, obs: Packed, next_obs: Packed, env: NumpyArray) -> tuple[torch.Tensor, torch.Tensor]:
        after = self.embed(next_obs)
        return at_starts(self.embed, obs, next_obs, env, after), after

    def update(self) -> dict[str, float]:
        self._end_warm_up()
        for rows in self.trainer.new_rows():
            self.embedding.add_statistics(_parts(rows)[2])
        return self.trainer.fit(self.losses, self._in_runs() if self.embedding.shares_successors else None)

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        obs, action, next_obs = _parts(rows)
        before, after = self.embedding.pairs(obs, next_obs)
        return self.embedded_losses(before, action, after)

    def embedded_losses(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        return {f"{self.name}_inverse": self.inverse_model.loss(before, after, action)}

    def _in_runs(self) -> Iterator[list[torch.Tensor]]:
        trainer, env = self.trainer, self.trainer.buffer.rows()[-1]
        runs = np.array_split(np.argsort(env.numpy(), kind="stable"), math.ceil(len(env) / _RUN))
        for _ in range(trainer.epochs):
            order = np.concatenate([runs[i] for i in trainer.random.permutation(len(runs))])
            yield from map(trainer.buffer.take, split_evenly(order, trainer.batch_size))


def _parts(rows: Sequence[torch.Tensor]) -> tuple[Packed, torch.Tensor, Packed]:
    middle = len(rows) // 2 - 1
    return rows[:middle], rows[middle], rows[middle + 1 : -1]
