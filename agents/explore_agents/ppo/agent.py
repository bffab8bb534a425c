"""PPO's loop: collect a rollout, pay its bonus, estimate advantages, update."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from explore.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.seeding import seeded_weights
from explore.transitions import Transitions
from explore_agents.agent import Agent
from explore_agents.collector import Step
from explore_agents.ppo import maths
from explore_agents.ppo.model import BONUS, TASK, ActorCritic
from explore_agents.ppo.policies import policy_for
from explore_agents.ppo.rollout import Rollout
from explore_agents.ppo.settings import PPOSettings


class PPO(Agent):
    """PPO for discrete and continuous actions. A bonus given as `bonus=` is called once per rollout."""

    stateful = ("model", "optimiser")
    settings_class = PPOSettings
    settings: PPOSettings
    bonus_update_every = 1  # it is paid once per rollout, so this is after every rollout

    def defaults(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "rollout_steps": max(32, (2048 if pixels else 1024) // self.env.num_envs),
            "epochs": 2 if network == "small" else 4,
            "learning_rate": 2.5e-4 if network == "nature" else 1e-3,
        }

    def build(self) -> None:
        self.policy = policy_for(self.env.single_action_space)
        with seeded_weights(self.seed, "ppo"):
            self.model = ActorCritic(self.features.shapes, self.policy, self.settings).to(self.device)
        self.optimiser = torch.optim.Adam(
            self.model.parameters(), self.settings.learning_rate, eps=1e-5, fused=True
        )
        self.rollout = Rollout(self.settings.rollout_steps)

    def advance(self, until: int) -> None:
        with self.acting():
            self.collect(until)
        if self.rollout["valid"].any():
            self.update(self.advantages(self.bonus_rewards()))

    def choose(self, obs: Tree, random: np.random.Generator | None) -> NumpyArray:
        outputs, _ = self._evaluate(self.features.pack(obs))
        return self.policy.to_env(self.policy.sample(outputs, random))

    def collect(self, until: int) -> None:
        self.rollout.clear()
        while self.rollout.steps < self.settings.rollout_steps and self.steps < until:
            packed = tuple(self.features.pack(self.collector.obs))
            outputs, values = self._evaluate(packed)
            draws = self.policy.sample(outputs, self.random)
            step = self.step_envs(self.policy.to_env(draws))
            self.rollout.add(
                packed=packed,
                outputs=outputs,
                values=values,
                draws=draws,
                task_reward=step.task_reward,
                wrapped_bonus=np.zeros(len(draws)) if step.wrapped_bonus is None else step.wrapped_bonus,
                ended=step.ended,
                end_values=self._end_values(step),
                valid=step.transitions.valid[0],
                transitions={}
                if self.payer is None
                else map_tree(lambda rows: rows[0], vars(step.transitions)),
            )

    def bonus_rewards(self) -> NumpyArray:
        """The rollout's scaled bonus, [T, N]."""
        if self.payer is None:
            return np.asarray(self.rollout["wrapped_bonus"])
        return self.pay(Transitions(**self.rollout["transitions"]))

    def advantages(self, bonus_rewards: NumpyArray) -> NumpyArray:
        """The raw advantages of the task and of the bonus, [T, N, 2]."""
        rollout, settings = self.rollout, self.settings
        _, last_values = self._evaluate(self.features.pack(self.collector.obs))
        values = np.concatenate([rollout["values"], last_values[None]])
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
            rollout["outputs"],
            rollout["draws"],
            total,
            advantages + rollout["values"],
            *rollout["packed"],
        )
        outputs, draws, *others = (to_tensor(column, self.device).flatten(0, 1) for column in columns)
        with torch.no_grad():
            data = (self.policy(outputs, draws)[0], draws, *others)

        rows, history = np.flatnonzero(rollout["valid"]), []
        for _ in range(settings.epochs):
            order = to_tensor(self.random.permutation(rows), self.device)
            for minibatch in order.tensor_split(-(-len(rows) // settings.batch_size)):
                history.append(self._descend(*(column.index_select(0, minibatch) for column in data)))
        self.log_losses(("policy", "value", "bonus_value", "entropy", "kl"), history)

    @torch.enable_grad()
    def _descend(
        self,
        old_log_prob: torch.Tensor,
        draws: torch.Tensor,
        advantage: torch.Tensor,
        returns: torch.Tensor,
        *packed: torch.Tensor,
    ) -> torch.Tensor:
        settings = self.settings
        outputs, values = self.model(self.features.unpack(packed))
        log_prob, entropy = self.policy(outputs, draws)
        log_ratio = log_prob - old_log_prob
        ratio = log_ratio.exp()
        policy_loss = maths.clipped_policy_loss(ratio, advantage, settings.clip)
        value_losses = (values - returns).square().mean(dim=0)
        self.descend(
            policy_loss + settings.value_weight * value_losses.sum() - settings.entropy_weight * entropy
        )
        with torch.no_grad():
            return torch.stack([policy_loss, *value_losses, entropy, (ratio - 1 - log_ratio).mean()])

    @torch.no_grad()
    def _evaluate(self, packed: Sequence[torch.Tensor]) -> tuple[NumpyArray, NumpyArray]:
        both = to_numpy(torch.cat(self.model(self.features.unpack(packed)), dim=1))  # one transfer from a GPU
        return both[:, :-2], both[:, -2:]

    def _end_values(self, step: Step) -> NumpyArray:
        """What each episode that ended was still worth: nothing, unless a time limit cut it short."""
        values = np.zeros((len(step.ended), 2), np.float32)
        cut_short = step.ended & ~step.terminated
        if cut_short.any():
            last_obs = map_tree(lambda rows: rows[0, cut_short], step.transitions.next_obs)
            values[cut_short] = self._evaluate(self.features.pack(last_obs))[1]
        return values
