"""The intrinsic curiosity module."""

from typing import Any

import torch
from gymnasium import Space
from torch import nn

from explore.bonuses.base.embedded import EmbeddedBonus
from explore.core.arrays import Array
from explore.core.options import Share, checked_options
from explore.core.transitions import Batch
from explore.models.chunks import in_chunks
from explore.models.networks import mlp


class ICM(EmbeddedBonus):
    """b = mean((f(φ(s), a) − φ(s′))²), with φ trained to tell a from φ(s) and φ(s′) (Pathak et al. 2017).

    Only the inverse loss trains φ: the forward loss would shrink it to a constant. Its width is 288 with
    frames and otherwise 64. Default beta: 0.5, after normalising.

    Args:
        forward_weight: the forward loss's share of the total; the inverse loss has the rest.
    """

    name = "icm"
    default_beta = 0.5
    stateful = ("forward_model",)

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        forward_weight: Share = 0.2,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.forward_weight = forward_weight

    def more_networks(self) -> list[nn.Module]:
        self.forward_model = mlp(
            [self.width + self.inverse_model.action_width, 256, self.width], last_gain=1.0
        )
        return [self.forward_model]

    def reward(self, batch: Batch) -> Array:
        return self._errors(batch, keep=False)

    def visit(self, batch: Batch) -> Array:
        return self._errors(batch, keep=True)

    def embedded_losses(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        error = self._forward_error(before.detach(), action, after.detach())
        return {
            "icm_forward": self.forward_weight * error.mean(),
            "icm_inverse": (1 - self.forward_weight) * self.inverse_model.loss(before, after, action),
        }

    def _errors(self, batch: Batch, keep: bool) -> torch.Tensor:
        obs, action, next_obs = self.pack(batch, keep)
        before, after = self.embed_both(obs, next_obs, batch.env)
        with self.trainer.computing():
            return in_chunks(lambda chunk: [self._forward_error(*chunk)], [before, action, after])[0]

    def _forward_error(self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        predicted: torch.Tensor = self.forward_model(torch.cat([before, action], dim=1))
        return (predicted - after).square().mean(dim=1)
