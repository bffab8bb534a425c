"""Running PPO's network on the envs' observations, with its recurrent state and its uploads to a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.core.transitions import Transitions
from explore.models.precision import computing_in
from explore.spaces import Features
from explore_agents.core.collector import Collector, Step
from explore_agents.ppo.fast_actor import acting_function
from explore_agents.ppo.networks import ActorCritic
from explore_agents.ppo.uploads import Uploads


class Actor:
    """Gives a rollout its columns.

    Args:
        upload: whether frames go to the device whole, because the bonus wants them there too.
    """

    def __init__(
        self, model: ActorCritic, features: Features, collector: Collector, dtype: torch.dtype, upload: bool
    ) -> None:
        self._model, self._features, self._collector, self._dtype = model, features, collector, dtype
        self._uploads = Uploads(features.device if upload else None)
        self._memory = None if model.memory is None else model.empty_memory(collector.env.num_envs)

    def refresh(self) -> None:
        """Call whenever the weights have changed."""
        self._outputs = acting_function(self._model)

    @torch.no_grad()
    def look(self) -> dict[str, Any]:
        """A rollout's columns for the observations to act in: the network's inputs, outputs and state."""
        collector = self._collector
        columns: dict[str, Any] = {"packed": self._packed(collector.obs)}
        inputs = self._features.unpack(columns["packed"], self._dtype)
        with computing_in(self._dtype, self._features.device):
            if self._memory is None:
                outputs = self._outputs(inputs)
            else:
                columns |= {"memory": self._memory, "first": collector.decoder.first}
                *heads, self._memory = self._model.step(inputs, self._memory, collector.decoder.first)
                outputs = to_numpy(torch.cat(heads, dim=1))
        if collector.mask is not None:
            penalties = columns["penalties"] = self._model.policy.penalties(collector.mask)
            outputs[:, : penalties.shape[1]] += penalties
        return columns | {"outputs": outputs}

    def transitions(self, step: Step) -> Transitions:
        """The step for the bonus, sharing the frames that are on the device already."""
        return self._uploads.transitions(step.transitions, step.done, self._collector.obs)

    def end_values(self, step: Step) -> NumpyArray:
        """What each episode that ended was still worth, [N, 2]: nothing, unless it was truncated."""
        values, truncated = np.zeros((len(step.done), 2), np.float32), step.done & ~step.terminated
        if truncated.any():
            last_obs = map_tree(lambda rows: rows[0, truncated], step.transitions.next_obs)
            rows = to_tensor(np.flatnonzero(truncated), self._features.device)
            values[truncated] = self._values(
                self._features.pack(last_obs), None if self._memory is None else self._memory[rows]
            )
        return values

    def values(self, packed: Sequence[torch.Tensor], outputs: NumpyArray) -> NumpyArray:
        """[T + 1, N, 2]: of a rollout's observations, and of those that follow it."""
        last = self._values(self._packed(self._collector.obs), self._memory, self._collector.decoder.first)
        if self._model.critic_body is None:
            return np.concatenate([outputs[..., self._model.policy.width :], last[None]])
        # A separate critic was left out while acting, since one batch costs far less.
        flat = self._values([column.flatten(0, 1) for column in packed])
        return np.concatenate([flat.reshape(-1, *last.shape), last[None]])

    def _packed(self, obs: Tree) -> tuple[torch.Tensor, ...]:
        return tuple(self._features.pack(self._uploads.obs(obs)))

    @torch.no_grad()
    def _values(
        self,
        packed: Sequence[torch.Tensor],
        memory: torch.Tensor | None = None,
        first: NumpyArray | None = None,
    ) -> NumpyArray:
        with computing_in(self._dtype, self._features.device):
            inputs = self._features.unpack(packed, self._dtype)
            return to_numpy(
                self._model.values(inputs) if memory is None else self._model.step(inputs, memory, first)[1]
            )
