"""DQN: act, store the step with its bonus, and now and then learn from replay."""

import copy
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.seeding import seeded_weights
from explore_agents.core.masks import masked
from explore_agents.core.off_policy import OffPolicyAgent
from explore_agents.core.policy import Policy
from explore_agents.dqn import maths
from explore_agents.dqn.networks import QNetwork
from explore_agents.dqn.policy import DQNPolicy
from explore_agents.dqn.replay import Replay, Sample
from explore_agents.dqn.settings import DQNSettings
from explore_agents.exploration import Exploration
from explore_agents.replay.formats import PackedFormat, WholeFormat
from explore_agents.replay.rescoring import as_transitions, why_not_rescorable
from explore_agents.returns import n_step


class DQN(OffPolicyAgent):
    """DQN for Discrete actions. A step's bonus is computed at once, and stored beside the task's reward."""

    stateful = ("model", "target", "adaptive_epsilon")
    settings_class = DQNSettings
    settings: DQNSettings
    replay: Replay

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "replay_size": 500_000 if pixels else 100_000,
            "learning_starts": 5000 if pixels else 500,
            "train_every": 32 if pixels else 8,
            "batch_size": 128 if pixels else 64,
            "target_every": 4000 if pixels else 500,
            "learning_rate": 2.5e-4 if network == "nature" else 5e-4 if pixels else 1e-3,
            "epsilon_steps": 50_000 if pixels else 10_000,
            "layer_norm": not pixels,  # without it, an MLP's values can grow without bound
        }

    def build(self) -> None:
        super().build()
        (actions, self._first_action), settings = self.discrete_actions(), self.settings
        if settings.rescore_bonus and self.can_learn:
            self._check_rescoring()
        with seeded_weights(self.seed, "dqn"):
            self.model = QNetwork(self.features.shapes, actions, settings).to(self.device)
        self.target = copy.deepcopy(self.model).requires_grad_(False).eval()
        self.optimise(self.model)
        self.exploration = Exploration(settings, actions)
        self.adaptive_epsilon = 1.0
        whole = self.collector.decoder.observations
        self.format = (
            WholeFormat(self.features, whole) if settings.rescore_bonus else PackedFormat(self.features)
        )
        size = settings.replay_size if self.can_learn else 1
        self.replay = Replay(self.blank_stacks(), size, settings.gamma, self.device, self.mask_width)
        self._losses: list[torch.Tensor] = []

    def get_policy(self) -> Policy:
        return DQNPolicy(
            self.features, self.model, self.settings.epsilon_end, self._first_action, self.mask_width
        )

    def act(self) -> None:
        frames = self.current_frames()
        with self.acting():
            values = self._values(self.inputs(frames))
            action = self.exploration.choose(
                values, self.steps, self.adaptive_epsilon, self.random, self.collector.mask
            )
            step = self.step_envs(action + self._first_action)
        intrinsic = (
            step.wrapped_bonus if self.intrinsic is None else self.intrinsic_reward(step.transitions)[0]
        )
        with self.acting():
            next_frames = self.store_frames(step)
            end_value, truncated = np.zeros(len(action)), step.done & ~step.terminated
            if truncated.any():
                mask = None if step.next_mask is None else step.next_mask[truncated]
                end_value[truncated] = masked(self._values(self.inputs(next_frames[truncated])), mask).max(
                    axis=1
                )
            self.store(
                step,
                obs=frames,
                next_obs=next_frames,
                action=action,
                extrinsic_reward=step.extrinsic_reward,
                bonus=np.zeros(len(action)) if intrinsic is None else intrinsic,
                end_value=end_value,
                terminated=step.terminated,
                reward_count=np.minimum(step.transitions.reward_count[0], 255),
            )
        self.train()

    def train_once(self, number: int) -> None:
        with self.learning():
            sample = self.replay.sample(self.settings.batch_size, self.settings.n_steps, self.random)
            self._losses.append(self.update(sample))

    def refresh_target(self, since: int) -> None:
        if self.steps // self.settings.target_every > since // self.settings.target_every:
            self.target.load_state_dict(self.model.state_dict())

    def end_round(self) -> None:
        self.logger.set("policy/epsilon", self.exploration.epsilon(self.steps, self.adaptive_epsilon))
        losses, self._losses = self._losses, []
        if means := self.log_losses(("q", "td_error", "policy/value"), losses):
            # VDBE: a network has no table of states, so one ε follows each round's mean error.
            self.adaptive_epsilon = self.exploration.adapted(self.adaptive_epsilon, means["td_error"])

    @torch.no_grad()
    def targets(self, sample: Sample) -> torch.Tensor:
        """[B]: what the value of each sampled action is moved towards."""
        settings, records = self.settings, sample.records
        bonus = self._rescored(sample) if settings.rescore_bonus else records["bonus"]
        parts = n_step(
            records["extrinsic_reward"] + bonus, sample.taken, records["terminated"][-1], settings.gamma
        )
        rewards, discounts, returns = to_tensor(np.array([*parts, sample.returns], np.float32), self.device)
        inputs = self.inputs(records["next_obs"][-1])
        with self.computing():
            target_values = self.target(inputs)
            chooser_values = self.model(inputs) if settings.double else target_values
        if self.mask_width:
            allowed = to_tensor(records["next_mask"][-1].copy(), self.device)
            chooser_values = chooser_values.masked_fill(~allowed, -torch.inf)
        value = maths.bootstrap_value(target_values, chooser_values)
        return maths.mixed_target(rewards + discounts * value, returns, settings.monte_carlo_weight)

    @torch.enable_grad()
    def update(self, sample: Sample) -> torch.Tensor:
        targets, first = self.targets(sample), sample.records[0]
        action = to_tensor(first["action"].copy(), self.device)
        with self.computing():
            values = self.model(self.inputs(first["obs"])).gather(1, action[:, None])[:, 0]
        loss = torch.nn.functional.huber_loss(values, targets)
        self.optimiser.descend(loss)
        return torch.stack([loss.detach(), (values.detach() - targets).abs().mean(), values.detach().mean()])

    def _rescored(self, sample: Sample) -> NumpyArray:
        assert self.intrinsic is not None
        steps = as_transitions(sample.records, sample.taken, self.replayed, self._first_action)
        with self.timers.phase("bonus"):
            return to_numpy(self.intrinsic.score(steps)).T

    def _check_rescoring(self) -> None:
        if self.bonus is None:
            raise InputError(
                "rescore_bonus needs the bonus itself: give it as bonus=, on an env that is not wrapped."
            )
        if cause := why_not_rescorable(self.bonus):
            raise InputError(
                f"rescore_bonus cannot be used with {type(self.bonus).__name__}, whose score {cause}."
            )

    @torch.no_grad()
    def _values(self, inputs: list[torch.Tensor]) -> NumpyArray:
        with self.computing():
            return to_numpy(self.model(inputs))
