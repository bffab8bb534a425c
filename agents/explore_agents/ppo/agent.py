"""PPO's loop: collect a rollout, pay its bonus, estimate advantages, update."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from explore.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.seeding import seeded_weights
from explore.transitions import Transitions
from explore_agents.collector import Step
from explore_agents.deep import DeepAgent
from explore_agents.ppo import maths
from explore_agents.ppo.model import BONUS, TASK, ActorCritic
from explore_agents.ppo.policies import policy_for
from explore_agents.ppo.rollout import Rollout
from explore_agents.ppo.settings import PPOSettings
from explore_agents.ppo.uploads import Uploads


class PPO(DeepAgent):
    """PPO for discrete and continuous actions. A bonus given as `bonus=` is called once per rollout."""

    stateful = ("model",)
    settings_class = PPOSettings
    settings: PPOSettings
    bonus_update_every = 1  # it is paid once per rollout, so this is after every rollout

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "rollout_steps": max(32, (2048 if pixels else 1024) // self.env.num_envs),
            "epochs": 2 if network == "small" else 4,
            "learning_rate": 2.5e-4 if network == "nature" else 1e-3,
        }

    def build(self) -> None:
        super().build()
        self.policy = policy_for(self.env.single_action_space)
        with seeded_weights(self.seed, "ppo"):
            self.model = ActorCritic(self.features.shapes, self.policy, self.settings).to(self.device)
        self.optimise(self.model)
        self.rollout = Rollout(self.settings.rollout_steps)
        on_gpu = self.device.type == "cuda"
        self._uploads = Uploads(
            self.device if on_gpu and self.bonus is not None and self.bonus.tensors else None
        )
        self._loss = self.loss
        if self.settings.compile:
            self._loss = torch.compile(self.loss, mode="reduce-overhead" if on_gpu else None)

    def advance(self, until: int) -> None:
        with self.acting(), self.computing(), torch.no_grad():
            self.collect(until)
        if self.rollout["valid"].any():
            bonus_rewards = self.bonus_rewards()
            with self.learning():
                self.update(self.advantages(bonus_rewards))

    @torch.no_grad()
    def choose(self, obs: Tree, random: np.random.Generator | None) -> NumpyArray:
        outputs = to_numpy(self.model(self.features(obs))[0])
        return self.policy.to_env(self.policy.sample(outputs, random))

    def collect(self, until: int) -> None:
        self.rollout.clear()
        act = self.model.acting()
        while self.rollout.steps < self.settings.rollout_steps and self.steps < until:
            packed = tuple(self.features.pack(self._uploads.obs(self.collector.obs)))
            outputs = act(self.features.unpack(packed, self.dtype))
            draws = self.policy.sample(outputs[:, : self.policy.width], self.random)
            step = self.step_envs(self.policy.to_env(draws))
            self.rollout.add(
                packed=packed,
                outputs=outputs,
                draws=draws,
                task_reward=step.task_reward,
                ended=step.ended,
                end_values=self._end_values(step),
                valid=step.transitions.valid[0],
                **self._for_the_bonus(step),
            )

    def bonus_rewards(self) -> NumpyArray:
        """The rollout's scaled bonus, [T, N]."""
        if self.payer is None:
            return np.asarray(self.rollout["wrapped_bonus"])
        return self.pay(Transitions(**self.rollout["transitions"]))

    def advantages(self, bonus_rewards: NumpyArray) -> NumpyArray:
        """The raw advantages of the task and of the bonus, [T, N, 2]."""
        rollout, settings = self.rollout, self.settings
        last_values = self._values(self.features.pack(self._uploads.obs(self.collector.obs)))
        self._rollout_values = rollout["outputs"][..., self.policy.width :]
        if self.model.critic_body is not None:  # it was left out while acting, since one batch costs far less
            flat = self._values([column.flatten(0, 1) for column in rollout["packed"]])
            self._rollout_values = flat.reshape(-1, *last_values.shape)
        values = np.concatenate([self._rollout_values, last_values[None]])
        streams = {
            TASK: (rollout["task_reward"], settings.gamma, rollout["ended"]),
            BONUS: (bonus_rewards, settings.bonus_gamma, rollout["ended"] & settings.episodic_bonus),
        }
        estimates = [
            maths.advantages(
                rewards,
                values[..., head],
                ended=ended,
                end_values=rollout["end_values"][..., head],
                valid=rollout["valid"],
                gamma=gamma,
                gae_lambda=settings.gae_lambda,
            )
            for head, (rewards, gamma, ended) in streams.items()
        ]
        return np.stack(estimates, axis=-1)

    def update(self, advantages: NumpyArray) -> None:
        rollout, settings = self.rollout, self.settings
        total = advantages.sum(axis=-1)
        paid = total[rollout["valid"]]
        if settings.normalize_advantage and len(paid) > 1:
            total = (total - paid.mean()) / (paid.std() + 1e-8)
        columns = (
            rollout["outputs"][..., : self.policy.width],
            rollout["draws"],
            total,
            advantages + self._rollout_values,
            *rollout["packed"],
        )
        outputs, draws, advantage, returns, *packed = (
            to_tensor(column, self.device).flatten(0, 1) for column in columns
        )
        with torch.no_grad():
            data = (self.policy(outputs, draws)[0], draws, advantage, returns)

        rows, history = np.flatnonzero(rollout["valid"]), []
        for _ in range(settings.epochs):
            order = to_tensor(self.random.permutation(rows), self.device)
            parts = -(-len(rows) // settings.batch_size)
            shuffled = (column.index_select(0, order).tensor_split(parts) for column in data)
            for minibatch, *targets in zip(order.tensor_split(parts), *shuffled, strict=True):
                # Frames are gathered a minibatch at a time, which keeps them in cache.
                inputs = self.features.unpack(
                    [column.index_select(0, minibatch) for column in packed], self.dtype
                )
                with torch.enable_grad():
                    loss, report = self._loss(inputs, *targets)
                    self.optimiser.descend(loss)
                history.append(
                    report.clone() if settings.compile else report
                )  # a CUDA graph reuses its outputs
        self.log_losses(("policy", "value", "bonus_value", "entropy", "kl"), history)

    def loss(
        self,
        inputs: list[torch.Tensor],
        old_log_prob: torch.Tensor,
        draws: torch.Tensor,
        advantage: torch.Tensor,
        returns: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A minibatch's loss, and its terms for the curves."""
        settings = self.settings
        with self.computing():
            outputs, values = self.model(inputs)
        log_prob, entropy = self.policy(outputs, draws)
        log_ratio = log_prob - old_log_prob
        ratio = log_ratio.exp()
        policy_loss = maths.clipped_policy_loss(ratio, advantage, settings.clip)
        value_losses = nn.functional.mse_loss(values, returns, reduction="none").mean(dim=0)
        loss = policy_loss.add(value_losses.sum(), alpha=settings.value_weight).sub(
            entropy, alpha=settings.entropy_weight
        )
        with torch.no_grad():
            return loss, torch.stack([policy_loss, *value_losses, entropy, (ratio - log_ratio).mean() - 1])

    def _for_the_bonus(self, step: Step) -> dict[str, Tree]:
        if self.payer is None:
            return {
                "wrapped_bonus": np.zeros(len(step.ended))
                if step.wrapped_bonus is None
                else step.wrapped_bonus
            }
        transitions = self._uploads.transitions(step.transitions, step.ended, self.collector.obs)
        return {"transitions": map_tree(lambda rows: rows[0], vars(transitions))}

    @torch.no_grad()
    def _values(self, packed: Sequence[torch.Tensor]) -> NumpyArray:
        with self.computing():
            return to_numpy(self.model.values(self.features.unpack(packed, self.dtype)))

    def _end_values(self, step: Step) -> NumpyArray:
        """What each episode that ended was still worth: nothing, unless a time limit cut it short."""
        values = np.zeros((len(step.ended), 2), np.float32)
        cut_short = step.ended & ~step.terminated
        if cut_short.any():
            last_obs = map_tree(lambda rows: rows[0, cut_short], step.transitions.next_obs)
            values[cut_short] = self._values(self.features.pack(last_obs))
        return values
