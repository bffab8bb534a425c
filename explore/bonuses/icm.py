"""The intrinsic curiosity module."""

from typing import Any

import torch
from gymnasium import Space
from torch import nn

from explore.bonuses.embedding import EmbeddedBonus, ForwardModel
from explore.core.arrays import Array
from explore.core.options import Share
from explore.core.transitions import Batch
from explore.networks.layers import in_chunks


class ICM(EmbeddedBonus):
    """b = mean(e²), where e = f(φ(s), a) − φ(s′) is a forward model's error (Pathak et al. 2017).

    φ is trained by both the forward loss, ½‖e‖², and the inverse loss of telling a from φ(s) and φ(s′).
    Its width is 288 with frames and otherwise 64. Default beta: 0.5, after normalising.

    Args:
        forward_weight: the forward loss's share of the total; the inverse loss has the rest.
    """

    name = "icm"
    default_beta = 0.5
    forward_loss_trains_embedding = has_fast_paths = True
    stateful = ("forward_model",)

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
        self.forward_model = ForwardModel(self.width, self.inverse_model.action_width)
        return [self.forward_model]

    def reward(self, batch: Batch) -> Array:
        return self._errors(batch, keep=False)

    def visit(self, batch: Batch) -> Array:
        return self._errors(batch, keep=True)

    def embedded_losses(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        if self.forward_loss_trains_embedding:
            error = self.width / 2 * self._forward_error(before, action, after)
        else:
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
        return self.forward_model.error(before, action, after).square().mean(dim=1)
