"""PPO, top to bottom: collect a rollout, score its intrinsic rewards, estimate advantages, update."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from explore.bonuses.counting import CountingBonus
from explore.bonuses.registry import BONUSES, BonusChoice
from explore.core.arrays import NumpyArray, to_tensor
from explore.core.seeding import seeded_weights
from explore.networks.statistics import Moments
from explore.spaces import Features
from explore_agents import maths
from explore_agents.core.deep import DeepAgent
from explore_agents.core.memory import require_memory
from explore_agents.core.policy import Policy
from explore_agents.networks.distributions import distribution_for
from explore_agents.ppo.actor import Actor
from explore_agents.ppo.networks import (
    EXTRINSIC,
    INTRINSIC,
    ActorCritic,
    NormalizedFeatures,
    PopArt,
    PPOPolicy,
    RecurrentState,
)
from explore_agents.ppo.rollout import BonusSteps, Rollout, Targets, minibatches
from explore_agents.ppo.settings import PPOSettings

_TERMS = ("policy", "value", "bonus_value", "entropy", "kl")
_ON_ATARI = {"gamma": 0.999, "episodic_bonus": False, "entropy_weight": 0.001}  # Burda et al. 2019


class PPO(DeepAgent):
    """PPO for discrete and continuous actions, with a value head each for extrinsic and intrinsic reward."""

    stateful = ("model", "features", "target_moments")
    settings_class = PPOSettings
    settings: PPOSettings
    spans_ranks = True
    bonus_update_every = 1  # the bonus is called once per rollout, so this is after every rollout

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "rollout_steps": max(32, (2048 if pixels else 1024) // self.env.num_envs),
            "epochs": 2 if network == "small" else 4,
            "learning_rate": 2.5e-4 if network == "nature" else 1e-3,
            "normalize_values": not self.plays_atari,  # Atari's rewards have one scale already
        } | (_ON_ATARI if self._has_atari_defaults else {})

    def bonus_defaults(self, bonus: BonusChoice) -> dict[str, Any]:
        """On Atari, count afresh after each reward: a key makes old places worth a visit, and hardly shows."""
        counts = isinstance(bonus, str) and issubclass(BONUSES.get(bonus.lower(), object), CountingBonus)
        return {"per_reward": 12} if counts and self._has_atari_defaults else {}

    @property
    def _has_atari_defaults(self) -> bool:
        return self.plays_atari and self.observations.has_format_3_defaults

    def build(self) -> None:
        super().build()
        self.target_moments = Moments((2,), self.device) if self.settings.normalize_values else None
        self._value_scales = torch.ones(2, device=self.device)
        self.distribution = distribution_for(self.env.single_action_space)
        with seeded_weights(self.seed, "ppo"):
            self.model = ActorCritic(self.features.shapes, self.distribution, self.settings).to(self.device)
        self.optimise(self.model)
        whole = self.collector.decoder.observations
        self._bonus_steps = BonusSteps(
            self.intrinsic_reward, self._bonus_scale, whole, self.settings.rollout_steps
        )
        self._require_room()
        self.rollout = Rollout(self.settings.rollout_steps)
        upload = self.device.type == "cuda" and self.bonus is not None and self.bonus.tensors
        self.actor = Actor(self.model, self.features, self.collector, self.dtype, upload)
        self._compile()

    @property
    def features_class(self) -> type[Features]:
        return NormalizedFeatures if self.settings.normalize_observations else Features

    def get_policy(self) -> Policy:
        return PPOPolicy(self.features, self.model, self.mask_width)

    def advance(self, until: int) -> None:
        with self.acting():
            self.collect(until)
        if self.rollout["valid"].any():
            values = self.actor.values(self.rollout["packed"], self.rollout["outputs"])
            advantages = self.advantages(self.bonus_rewards(), values)
            with self.learning():
                self.update(advantages, values)

    def collect(self, until: int) -> None:
        self.rollout.clear()
        self._bonus_steps.clear()
        self.actor.refresh()
        sample = self.distribution.sampler()
        while self.rollout.steps < self.settings.rollout_steps and self.steps < until:
            seen = self.actor.look()
            # Ranks on unlike hardware could round their way to different actions.
            actions = self.ranks.broadcast(sample(seen["outputs"][:, : self.distribution.width], self.random))
            step = self.step_envs(self.distribution.to_env(actions))
            if self.intrinsic is not None:
                self._bonus_steps.add(self.actor.transitions(step))
            self.rollout.add(
                **seen,
                actions=actions,
                extrinsic_reward=step.extrinsic_reward,
                wrapped_bonus=np.zeros(len(actions)) if step.wrapped_bonus is None else step.wrapped_bonus,
                done=step.done,
                end_values=self.actor.end_values(step),
                valid=step.transitions.valid[0],
            )

    def bonus_rewards(self) -> NumpyArray:
        """The rollout's intrinsic rewards over `_bonus_scale`, [T, N]: from the bonus, or from a wrapped env.

        The bonus remembers these steps, and is then updated.
        """
        if self.intrinsic is None:
            return np.asarray(self.rollout["wrapped_bonus"])
        return self._bonus_steps.rewards()

    def advantages(self, bonus_rewards: NumpyArray, values: NumpyArray) -> NumpyArray:
        """GAE of the extrinsic and of the intrinsic reward, [T, N, 2]. Each has its own discount and value."""
        rollout, settings = self.rollout, self.settings
        streams = {
            EXTRINSIC: (rollout["extrinsic_reward"], settings.gamma, rollout["done"]),
            INTRINSIC: (bonus_rewards, settings.bonus_gamma, rollout["done"] & settings.episodic_bonus),
        }
        estimates = [
            maths.advantages(
                rewards,
                values[..., head],
                done=done,
                end_values=rollout["end_values"][..., head],
                valid=rollout["valid"],
                gamma=gamma,
                gae_lambda=settings.gae_lambda,
            )
            for head, (rewards, gamma, done) in streams.items()
        ]
        return np.stack(estimates, axis=-1)

    def update(self, advantages: NumpyArray, values: NumpyArray) -> None:
        rollout, settings = self.rollout, self.settings
        value_targets = advantages + values[:-1]
        self._normalize(value_targets)
        total = advantages[..., EXTRINSIC] + self._bonus_scale() * advantages[..., INTRINSIC]
        if settings.normalize_advantage and len(counted := total[rollout["valid"]]) > 1:
            total = (total - counted.mean()) / (counted.std() + 1e-8)

        def flat(column: NumpyArray) -> torch.Tensor:
            return to_tensor(column, self.device).flatten(0, 1)

        actions = flat(rollout["actions"])
        with torch.no_grad():
            log_prob, _ = self.distribution(flat(rollout["outputs"][..., : self.distribution.width]), actions)
        penalties = flat(rollout["penalties"]) if self.mask_width else None
        targets = Targets(log_prob, actions, flat(total), flat(value_targets), penalties)
        history = []
        for batch in minibatches(rollout, targets, settings, self.ranks, self.random):
            with torch.enable_grad():
                if batch.share:
                    inputs = self.features.unpack(batch.packed, self.dtype)
                    loss, terms = self._loss(inputs, batch.targets, batch.state, batch.learned)
                else:  # a last, short rollout may have fewer rows than there are ranks
                    loss = 0 * self.model.actor.bias.sum()
                    terms = log_prob.new_zeros(len(_TERMS))
            terms = self.ranks.minimize(self.optimiser, loss, terms, batch.share)
            history.append(terms.clone() if settings.compile else terms)  # a CUDA graph reuses its outputs
        self.log_losses(_TERMS, history)

    def loss(
        self,
        inputs: list[torch.Tensor],
        targets: Targets,
        state: RecurrentState | None = None,
        learned: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A minibatch's loss, and its terms for the curves. Only the rows in `learned` count, if it is given."""
        settings = self.settings
        with self.computing():
            if state is None:
                outputs, values = self.model(inputs)
            else:
                outputs, values, _ = self.model.unroll(self._encoder(inputs), state)
        if learned is not None:
            outputs, values = outputs[learned], values[learned]
        if targets.penalties is not None:
            outputs = outputs + targets.penalties
        log_prob, entropy = self.distribution(outputs, targets.action)
        log_ratio = log_prob - targets.log_prob
        ratio = log_ratio.exp()
        policy_loss = maths.clipped_policy_loss(ratio, targets.advantage, settings.clip)
        value_losses = nn.functional.mse_loss(values, targets.value, reduction="none").mean(dim=0)
        value_losses = value_losses * self._value_scales
        loss = policy_loss.add(value_losses.sum(), alpha=settings.value_weight)
        loss = loss.sub(entropy, alpha=settings.entropy_weight)
        with torch.no_grad():
            return loss, torch.stack([policy_loss, *value_losses, entropy, (ratio - log_ratio).mean() - 1])

    def _bonus_scale(self) -> float:
        """What the intrinsic value is measured in. It then stays true when beta="auto" jumps at a first reward."""
        return 1.0 if self.intrinsic is None or self.intrinsic.auto is None else self.intrinsic.auto.target

    def _normalize(self, value_targets: NumpyArray) -> None:
        """Take the rollout into the running statistics, before the update so that it never meets raw units."""
        valid = self.rollout["valid"]
        if isinstance(self.features, NormalizedFeatures):
            rows = tuple(to_tensor(index, self.device) for index in valid.nonzero())  # a mask would wait
            self.features.add([column[rows] for column in self.rollout["packed"]])
        if self.target_moments is not None and isinstance(self.model.critic, PopArt):
            shared = self.ranks.broadcast(value_targets[valid])
            self.target_moments.add(to_tensor(shared, self.device).double())
            self.model.critic.follow(self.target_moments)
            # Errors count as they do in the advantage, or a faint bonus would take half of the critic.
            weights = to_tensor(np.array([1, self._bonus_scale() ** 2]), self.device)
            total = (weights * self.target_moments.variance).sum()
            self._value_scales.copy_(weights / total.where(total > 0, 1))

    def _compile(self) -> None:
        self._loss = self.loss
        self._encoder: Callable[[Sequence[torch.Tensor]], torch.Tensor] = self.model.body
        if self.settings.compile and self.settings.recurrent:
            # The GRU's loop would be unrolled, and compiled again for each length of sequence.
            self._encoder = torch.compile(self.model.body, dynamic=True)
        elif self.settings.compile:
            mode = "reduce-overhead" if self.device.type == "cuda" else None
            self._loss = torch.compile(self.loss, mode=mode)

    def _require_room(self) -> None:
        """A rollout holds the networks' inputs and outputs, and for a bonus each observation and its successor."""
        frames = self.features.shapes[: len(self.observations.images)]
        row = sum(map(math.prod, frames))
        row += sum(leaf.size * leaf.dtype.itemsize for leaf in self.observations.flats)
        row += self._bonus_steps.bytes_per_row * (self.bonus is not None)
        row += 4 * self.distribution.width + 64
        if self.can_learn:
            steps = self.settings.rollout_steps
            require_memory(steps * self.env.num_envs * row, "rollout_steps", steps, self.device)
