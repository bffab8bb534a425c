"""The intrinsic curiosity module."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.arrays import Array, NumpyArray, to_tensor
from explore.bonuses.fitted import FittedBonus, in_chunks
from explore.errors import number
from explore.models.buffer import split_evenly
from explore.models.embedding import Embedding, InverseModel
from explore.models.networks import mlp
from explore.models.precision import resolve_precision
from explore.seeding import seeded_weights
from explore.spaces import Features
from explore.transitions import Batch

_RUN = 16  # consecutive steps that stay together in a minibatch of frames, to share their embeddings


class ICM(FittedBonus):
    """b = mean((f(φ(s), a) − φ(s′))²), with φ trained to tell a from φ(s) and φ(s′) (Pathak et al. 2017).

    φ keeps what actions change and can ignore the rest. Only the inverse loss trains it: the forward
    loss would shrink it to a constant. Default beta: 0.5, after normalising.

    Args:
        width: the length of φ. By default 288 with frames, otherwise 64.
        forward_weight: the forward loss's share of the total; the inverse loss has the rest.
        learning_rate: Adam's. By default 1e-4 with frames, otherwise 1e-3.
        precision: "bf16" runs hidden layers in bfloat16, as a faster approximation.
        encoder: a module to use as the first part of φ. A copy is trained.
    """

    default_beta = 0.5
    stateful = ("embedding", "inverse_model", "forward_model")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        width: int | None = None,
        forward_weight: float = 0.2,
        learning_rate: float | None = None,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.dtype = resolve_precision(precision, self.device)
        self.forward_weight = number("forward_weight", forward_weight, 0, 1)
        self.action_features = Features(self.actions, self.device, centred=True)
        with seeded_weights(self.seed, "icm"):
            self.embedding = Embedding(self.observations, self.device, width, encoder)
            self.width = self.embedding.width
            self.inverse_model = InverseModel(self.width, self.actions)
            self.forward_model = mlp(
                [self.width + self.inverse_model.action_width, 256, self.width], last_gain=1.0
            )
        networks = nn.ModuleList([self.embedding.network, self.inverse_model, self.forward_model])
        default_rate = 1e-4 if self.embedding.has_frames else 1e-3
        self.optimise(networks.to(self.device), default_rate if learning_rate is None else learning_rate)

    def reward(self, batch: Batch) -> Array:
        return self._errors(self._rows(batch), batch.env)

    def visit(self, batch: Batch) -> Array:
        rows = self._rows(batch)
        self.buffer.add([*rows, to_tensor(batch.env, self.device)])
        return self._errors(rows, batch.env)

    def fit(self) -> dict[str, float]:
        for *rows, _ in self.buffer.chunks(self.batch_size):
            self.embedding.add_statistics(self._parts(rows)[2])
        return super().fit()

    def minibatches(self) -> Iterator[list[torch.Tensor]]:
        if not self.embedding.shares_successors:
            return super().minibatches()
        [(*_, env)] = self.buffer.chunks(len(self.buffer))
        by_env = np.argsort(env.numpy(), kind="stable")
        runs = np.array_split(by_env, math.ceil(len(by_env) / _RUN))
        return (
            self.buffer.take(rows)
            for _ in range(self.epochs)
            for rows in split_evenly(
                np.concatenate([runs[i] for i in self.random.permutation(len(runs))]), self.batch_size
            )
        )

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        obs, action, next_obs = self._parts(rows[:-1])
        before, after = self.embedding.pairs(obs, next_obs)
        error = self._forward_error(before.detach(), action, after.detach())
        return {
            "icm_forward": self.forward_weight * error.mean(),
            "icm_inverse": (1 - self.forward_weight) * self.inverse_model.loss(before, after, action),
        }

    def _errors(self, rows: Sequence[torch.Tensor], env: NumpyArray) -> torch.Tensor:
        """Each env's steps are taken together, so that a step's successor is embedded once."""

        def errors(chunk: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            obs, action, next_obs = self._parts([column.index_select(0, chunk[0]) for column in rows])
            with self.computing():
                before, after = self.embedding.pairs(obs, next_obs)
                return [self._forward_error(before, action, after)]

        by_env = to_tensor(np.argsort(env, kind="stable"), self.device)
        return in_chunks(errors, [by_env])[0][by_env.argsort()]

    def _forward_error(self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        predicted: torch.Tensor = self.forward_model(torch.cat([before, action], dim=1))
        return (predicted - after).square().mean(dim=1)

    def _rows(self, batch: Batch) -> list[torch.Tensor]:
        pack = self.embedding.pack
        return [*pack(batch.obs), *self.action_features(batch.action), *pack(batch.next_obs)]

    @staticmethod
    def _parts(
        rows: Sequence[torch.Tensor],
    ) -> tuple[Sequence[torch.Tensor], torch.Tensor, Sequence[torch.Tensor]]:
        middle = len(rows) // 2
        return rows[:middle], rows[middle], rows[middle + 1 :]
