"""PPO's loop: collect a rollout, pay its bonus, estimate advantages, update."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from explore.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.errors import InputError
from explore.seeding import seeded_weights
from explore.transitions import Transitions
from explore_agents.collector import Step
from explore_agents.deep import DeepAgent
from explore_agents.memory import require_memory
from explore_agents.ppo import maths
from explore_agents.ppo.memory import Recall
from explore_agents.ppo.minibatches import Minibatch, minibatches, sequences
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
    spans_ranks = True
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
        self._require_room()
        self.rollout = Rollout(self.settings.rollout_steps)
        on_gpu = self.device.type == "cuda"
        self._uploads = Uploads(
            self.device if on_gpu and self.bonus is not None and self.bonus.tensors else None
        )
        self._memory = self._empty_memory(self.env.num_envs)
        self._prediction_memory = self._empty_memory(0)
        self._loss = self.loss
        self._encoder: Callable[[Sequence[torch.Tensor]], torch.Tensor] = self.model.body
        if self.settings.compile and self.settings.recurrent:
            # The GRU's loop would be unrolled, and compiled again for each length of sequence.
            self._encoder = torch.compile(self.model.body, dynamic=True)
        elif self.settings.compile:
            self._loss = torch.compile(self.loss, mode="reduce-overhead" if on_gpu else None)

    def advance(self, until: int) -> None:
        with self.acting():
            self.collect(until)
        if self.rollout["valid"].any():
            bonus_rewards = self.bonus_rewards()
            with self.learning():
                self.update(self.advantages(bonus_rewards))

    @torch.no_grad()
    def choose(self, obs: Tree, random: np.random.Generator | None) -> NumpyArray:
        inputs = self.features(obs)
        if self.settings.recurrent:
            outputs, _, self._prediction_memory = self._recalling(inputs, self._prediction_memory, None)
        else:
            outputs = self.model(inputs)[0]
        return self.policy.to_env(self.policy.sample(to_numpy(outputs), random))

    def open_episodes(self, first: NumpyArray | None) -> None:
        if not self.settings.recurrent:
            return
        if first is None:
            raise InputError(
                "A recurrent agent must know where episodes start. "
                "Pass first=True after a reset, and first=False after a step."
            )
        if first.all():
            self._prediction_memory = self._empty_memory(len(first))
        elif len(first) == len(self._prediction_memory):
            self._prediction_memory = self._prediction_memory * to_tensor(~first[:, None], self.device)
        else:
            raise InputError(
                f"The agent remembers {len(self._prediction_memory)} episodes, not {len(first)}. "
                "Start new ones with first=True."
            )

    def collect(self, until: int) -> None:
        self.rollout.clear()
        act, sample = self.model.acting(), self.policy.sampler()
        while self.rollout.steps < self.settings.rollout_steps and self.steps < until:
            packed = tuple(self.features.pack(self._uploads.obs(self.collector.obs)))
            inputs, recall = self.features.unpack(packed, self.dtype), {}
            with self.computing(), torch.no_grad():  # not around the env, which may run torch itself
                if self.settings.recurrent:
                    recall = {"memory": self._memory, "first": self.collector.decoder.first}
                    *heads, self._memory = self._recalling(inputs, self._memory, self.collector.decoder.first)
                    outputs = to_numpy(torch.cat(heads, dim=1))
                else:
                    outputs = act(inputs)
            # Ranks on unlike hardware could round their way to different actions.
            draws = self.ranks.leaders(sample(outputs[:, : self.policy.width], self.random))
            step = self.step_envs(self.policy.to_env(draws))
            self.rollout.add(
                packed=packed,
                outputs=outputs,
                draws=draws,
                task_reward=step.task_reward,
                ended=step.ended,
                end_values=self._end_values(step),
                valid=step.transitions.valid[0],
                **recall,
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
        last_obs = self.features.pack(self._uploads.obs(self.collector.obs))
        last_values = self._values(last_obs, self._memory, self.collector.decoder.first)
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

        valid, history = rollout["valid"], []
        units = sequences(valid, self._sequence_steps)
        recalls = [
            to_tensor(rollout[name], self.device).flatten(0, 1)
            for name in Recall._fields
            if settings.recurrent
        ]
        for _ in range(settings.epochs):
            for minibatch in minibatches(
                self.random.permutation(units), valid, data, settings.batch_size, self.ranks
            ):
                history.append(self._descend(minibatch, packed, recalls))
        self.log_losses(("policy", "value", "bonus_value", "entropy", "kl"), history)

    def loss(
        self,
        inputs: list[torch.Tensor],
        targets: Sequence[torch.Tensor],
        recall: Recall | None = None,
        learned: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A minibatch's loss, and its terms for the curves."""
        settings, (old_log_prob, draws, advantage, returns) = self.settings, targets
        with self.computing():
            outputs, values = (
                self.model(inputs)
                if recall is None
                else self.model.recalling(self._encoder(inputs), recall)[:2]
            )
        if learned is not None:
            outputs, values = outputs[learned], values[learned]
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

    @property
    def _sequence_steps(self) -> int:
        return min(self.settings.sequence_steps, self.rollout.steps) if self.settings.recurrent else 1

    def _require_room(self) -> None:
        """A rollout holds the networks' inputs and outputs, and for a bonus each observation and its successor."""
        row = sum(map(math.prod, self.features.shapes[: len(self.observations.images)])) + 64
        row += (
            sum(leaf.size * leaf.dtype.itemsize for leaf in self.observations.flats) + 4 * self.policy.width
        )
        if self.payer is not None:
            row += 2 * sum(
                leaf.size * leaf.dtype.itemsize for leaf in self.collector.decoder.observations.leaves
            )
        if self.can_learn:
            steps = self.settings.rollout_steps
            require_memory(steps * self.env.num_envs * row, "rollout_steps", steps, self.device)

    def _descend(
        self, minibatch: Minibatch, packed: Sequence[torch.Tensor], recalls: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """One optimiser step. Returns the loss's terms."""
        # Frames are gathered a minibatch at a time, which keeps them in cache.
        inputs = self.features.unpack(
            [column.index_select(0, minibatch.seen) for column in packed], self.dtype
        )
        recall = None
        if recalls:
            (memory, first), steps = recalls, minibatch.seen.view(self._sequence_steps, -1)
            recall = Recall(memory[steps[0]], first[steps])
        parameters = self.optimiser.parameters
        gradients, terms = list(parameters), parameters[0].new_zeros(5)
        if minibatch.share:  # a last, short rollout may have fewer rows than there are ranks
            with torch.enable_grad():
                loss, terms = self._loss(inputs, minibatch.targets, recall, minibatch.learned)
                gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
        if self.ranks.size > 1:
            *gradients, terms = self.ranks.summed([*gradients, terms], minibatch.share)
        self.optimiser.step(gradients)
        return terms.clone() if self.settings.compile else terms  # a CUDA graph reuses its outputs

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
    def _values(
        self,
        packed: Sequence[torch.Tensor],
        memory: torch.Tensor | None = None,
        first: NumpyArray | None = None,
    ) -> NumpyArray:
        with self.computing():
            inputs = self.features.unpack(packed, self.dtype)
            if memory is None or not self.settings.recurrent:
                return to_numpy(self.model.values(inputs))
            return to_numpy(self._recalling(inputs, memory, first)[1])

    def _recalling(
        self, inputs: Sequence[torch.Tensor], memory: torch.Tensor, first: NumpyArray | None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """One step of the recurrent model."""
        opens = np.zeros(len(memory), bool) if first is None else first
        return self.model.recalling(
            self.model.body(inputs), Recall(memory, to_tensor(opens[None], self.device))
        )

    def _empty_memory(self, rows: int) -> torch.Tensor:
        return torch.zeros(rows, self.model.body.width, device=self.device)

    def _end_values(self, step: Step) -> NumpyArray:
        """What each episode that ended was still worth: nothing, unless a time limit cut it short."""
        values = np.zeros((len(step.ended), 2), np.float32)
        cut_short = step.ended & ~step.terminated
        if cut_short.any():
            last_obs = map_tree(lambda rows: rows[0, cut_short], step.transitions.next_obs)
            memory = self._memory[to_tensor(np.flatnonzero(cut_short), self.device)]
            values[cut_short] = self._values(self.features.pack(last_obs), memory)
        return values
