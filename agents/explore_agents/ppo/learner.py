"""One policy with its critic, and how PPO's loss trains them on a rollout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.state import Stateful
from explore.networks.layers import computing_in
from explore.networks.statistics import Moments
from explore.networks.training import Adam
from explore.spaces import Features
from explore_agents import maths
from explore_agents.core.distributed import Ranks
from explore_agents.networks.inputs import NormalizedFeatures
from explore_agents.ppo.networks import LEAST_VARIANCE, ActorCritic, PopArt, RecurrentState
from explore_agents.ppo.rollout import Rollout, Targets, minibatches
from explore_agents.ppo.settings import PPOSettings

TERMS = ("policy", "value", "bonus_value", "entropy", "kl")
_SAYS = np.array([4, 1])
"""Of the task and the bonus. With equal says, a rare success is lost in the bonus."""


class Learner(Stateful):
    """`weights` say which it learns from: 1 or 0 for the extrinsic reward, and the same for the intrinsic.

    If it `balances` them and has both, each advantage is measured in deviations of its own returns, times its say.
    """

    stateful = ("model", "features", "optimiser", "target_moments", "_targets")

    def __init__(
        self,
        model: ActorCritic,
        features: Features,
        optimiser: Adam,
        settings: PPOSettings,
        dtype: torch.dtype,
        weights: tuple[float, float],
        balances: bool = False,
    ) -> None:
        self.model, self.features, self.optimiser = model, features, optimiser
        self.target_moments = Moments((2,), features.device) if settings.normalize_values else None
        self._balances = balances
        self._targets = self.target_moments or Moments((2,), features.device)
        self._settings, self._dtype, self._device = settings, dtype, features.device
        self._weights = np.array(weights, np.float32)
        self._head_weights = to_tensor(self._weights, self._device)
        self._value_scales, self._value_units = self._head_weights.clone(), self._head_weights.clone()
        self._loss = self.loss
        self._encoder: Callable[[Sequence[torch.Tensor]], torch.Tensor] = model.body
        if settings.compile and settings.recurrent:
            # The GRU's loop would be unrolled, and compiled again for each length of sequence.
            self._encoder = torch.compile(model.body, dynamic=True)
        elif settings.compile:
            self._loss = torch.compile(
                self.loss, mode="reduce-overhead" if self._device.type == "cuda" else None
            )

    def update(
        self,
        rollout: Rollout,
        own: NumpyArray,
        advantages: NumpyArray,
        value_targets: NumpyArray,
        ranks: Ranks,
        rng: np.random.Generator,
        batch_size: int,
    ) -> list[torch.Tensor]:
        """Learn from the rows in `own`, [T, N]. Returns each minibatch's `TERMS`."""
        settings, distribution = self._settings, self.model.policy
        self._normalize(rollout, own, ranks.broadcast(value_targets[own]))
        if self._balances and self._weights.all():
            deviations = to_numpy(self._targets.variance.sqrt()) / _SAYS
            advantages = advantages / np.where(deviations**2 > LEAST_VARIANCE, deviations, 1).astype(
                np.float32
            )
        total = advantages @ self._weights
        if settings.normalize_advantage and len(counted := total[own]) > 1:
            total = (total - counted.mean()) / np.float32(counted.std(dtype=float) or 1)

        def flat(column: NumpyArray) -> torch.Tensor:
            return to_tensor(column, self._device).flatten(0, 1)

        actions = flat(rollout["actions"])
        with torch.no_grad():
            log_prob, _ = distribution(flat(rollout["outputs"][..., : distribution.width]), actions)
        penalties = flat(rollout["penalties"]) if settings.action_mask else None
        targets = Targets(log_prob, actions, flat(total), flat(value_targets), penalties)
        history = []
        for batch in minibatches(rollout, own, targets, settings, batch_size, ranks, rng):
            with torch.enable_grad():
                if batch.share:
                    inputs = self.features.unpack(batch.packed, self._dtype)
                    loss, terms = self._loss(inputs, batch.targets, batch.state, batch.learned)
                else:  # a last, short rollout may have fewer rows than there are ranks
                    loss = 0 * self.model.actor.bias.sum()
                    terms = log_prob.new_zeros(len(TERMS))
            terms = ranks.minimize(self.optimiser, loss, terms, batch.share)
            history.append(terms.clone() if settings.compile else terms)  # a CUDA graph reuses its outputs
        return history

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict({"_targets": state["target_moments"] or self._targets.state_dict(), **state})

    def learn_from(self, weights: tuple[float, float]) -> None:
        if (self._weights != weights).any():
            self._weights[:] = weights
            for each in (self._head_weights, self._value_scales, self._value_units):
                each.copy_(torch.tensor(weights))

    def adopt(self, other: Mapping[str, Any]) -> None:
        """Act from now on as the learner with this state does. Its critic was for another reward."""
        acting = {name: value for name, value in other["model"].items() if not name.startswith("critic")}
        self.model.load_state_dict(acting, strict=False)
        self.features.load_state_dict(other["features"])

    def loss(
        self,
        inputs: list[torch.Tensor],
        targets: Targets,
        state: RecurrentState | None = None,
        learned: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A minibatch's loss, and its terms for the curves. Only the rows in `learned` count, if it is given."""
        settings = self._settings
        with computing_in(self._dtype, self._device):
            if state is None:
                outputs, values = self.model(inputs)
            else:
                outputs, values, _ = self.model.unroll(self._encoder(inputs), state)
        if learned is not None:
            outputs, values = outputs[learned], values[learned]
        if targets.penalties is not None:
            outputs = outputs + targets.penalties
        log_prob, entropy = self.model.policy(outputs, targets.action)
        log_ratio = log_prob - targets.log_prob
        ratio = log_ratio.exp()
        policy_loss = maths.clipped_policy_loss(ratio, targets.advantage, settings.clip)
        value_losses = nn.functional.mse_loss(
            values * self._value_units, targets.value * self._value_units, reduction="none"
        ).mean(dim=0)
        value_losses = value_losses * self._value_scales
        loss = policy_loss.add(value_losses.sum(), alpha=settings.value_weight)
        loss = loss.sub(entropy, alpha=settings.entropy_weight)
        with torch.no_grad():
            return loss, torch.stack([policy_loss, *value_losses, entropy, (ratio - log_ratio).mean() - 1])

    def _normalize(self, rollout: Rollout, own: NumpyArray, value_targets: NumpyArray) -> None:
        """Take the rollout into the running statistics, before the update so that it never meets raw units."""
        if isinstance(self.features, NormalizedFeatures):
            rows = tuple(to_tensor(index, self._device) for index in own.nonzero())  # a mask would wait
            self.features.add([column[rows] for column in rollout["packed"]])
        if self.target_moments is not None or self._balances:
            self._targets.add(to_tensor(value_targets, self._device).double())
        if self.target_moments is not None and isinstance(self.model.critic, PopArt):
            self.model.critic.follow(self.target_moments)
            # Errors count as they do in the advantage, or a faint bonus would take half of the critic.
            total = self._head_weights * self.target_moments.variance
            total = total if self._balances else total.sum()
            total = total.where(total > LEAST_VARIANCE, 1)
            # Errors are first brought to about 1 by a power of two, or their squares could leave float32's range.
            unit = (-total.log2() / 2).round().exp2()
            self._value_units.copy_(self._head_weights * unit)
            self._value_scales.copy_(self._head_weights / (total * unit**2))
