"""Rewarding impact-driven exploration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.bonuses.embedding import EmbeddedBonus, ForwardModel
from explore.bonuses.keys import Bins, EpisodeCounts, KeyFunction
from explore.core.arrays import Array, to_numpy
from explore.core.options import Flag
from explore.core.transitions import Batch


class RIDE(EmbeddedBonus):
    """b = ‖φ(s′) − φ(s)‖/√N(s′), with N the visits in this episode (Raileanu and Rocktäschel 2020).

    φ is trained by the length of a forward model's error and by an inverse loss, weighted 10 and 0.1, or
    with frames 0.5 and 0.8. Default beta: 0.1, after normalising.

    Args:
        key, batched, bins: what N counts, as for `Count`. With no key, floats get 32 bins.
    """

    name = "ride"
    default_beta = 0.1
    episodic = True
    forward_loss_trains_embedding = True
    stateful = ("counts", "forward_model")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        key: KeyFunction | str | None = None,
        batched: Flag = False,
        bins: Bins | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.counts = EpisodeCounts(self.observations, key, batched, bins)
        self.bins = self.counts.keys.bins

    def more_networks(self) -> list[nn.Module]:
        self.forward_model = None
        if self.forward_loss_trains_embedding:
            self.forward_model = ForwardModel(self.width, self.inverse_model.action_width)
        return [] if self.forward_model is None else [self.forward_model]

    def embedded_losses(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        if self.forward_model is None:
            return super().embedded_losses(before, action, after)
        forward_weight, inverse_weight = (0.5, 0.8) if self.embedding.has_frames else (10.0, 0.1)
        return {
            "ride_forward": forward_weight
            * self.forward_model.error(before, action, after).norm(dim=1).mean(),
            "ride_inverse": inverse_weight * self.inverse_model.loss(before, after, action),
        }

    def visit(self, batch: Batch) -> Array:
        visits = self.counts.add(batch)
        obs, _, next_obs = self.pack(batch, keep=True)
        before, after = self.embed_both(obs, next_obs, batch.env)
        return np.asarray(to_numpy((after - before).norm(dim=1)) / np.sqrt(visits))

    def from_format_2(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"forward_model": None, **state}

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.counts.keys.identity()
