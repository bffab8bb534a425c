"""Deep Q-learning (Mnih et al. 2015), with double Q, n-step and mixed Monte Carlo targets."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.options import Count, Positive, Share
from explore.core.schedule import AUTO, Coefficient
from explore.core.seeding import seeded_weights
from explore.core.state import Stateful
from explore.kernels.compiler import kernel
from explore.networks.layers import Output, orthogonal
from explore.networks.training import Adam
from explore.spaces import Features
from explore_agents.choice import Exploration, ExplorationSettings, epsilon_greedy
from explore_agents.core.deep import DeepPolicy
from explore_agents.core.masks import masked
from explore_agents.core.off_policy import OffPolicyAgent, OffPolicySettings
from explore_agents.core.policy import Policy, Situation
from explore_agents.core.turns import LEAST_SHARE
from explore_agents.maths import bootstrap_value, duel, mixed_target, n_step
from explore_agents.networks.encoders import Encoder, relu
from explore_agents.replay.buffer import ReplayBuffer, Stacks, mask_fields
from explore_agents.replay.formats import ShrunkFormat, WholeFormat, as_transitions, why_not_rescorable


class DQNSettings(OffPolicySettings, ExplorationSettings):
    gamma: Share = 0.99
    n_steps: Count = 3
    monte_carlo_weight: Share = 0.1
    double: bool = True
    duelling: bool = False
    layer_norm: bool = False
    rescore_bonus: bool = False
    max_grad_norm: Positive | None = 10.0


class QNetwork(nn.Module):
    def __init__(self, shapes: Sequence[tuple[int, ...]], actions: int, settings: DQNSettings) -> None:
        super().__init__()
        self.duelling = settings.duelling
        self.body = Encoder(shapes, settings, relu, settings.layer_norm)
        # Small initial values, so that a bonus of 0.01 is not lost among them.
        self.head = orthogonal(Output(self.body.width, actions + self.duelling), gain=0.01)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """The value of each action, [B, K]."""
        outputs: torch.Tensor = self.head(self.body(inputs))
        return duel(outputs[:, :1], outputs[:, 1:]) if self.duelling else outputs


_FIELDS = {
    "action": np.int64,
    "extrinsic_reward": np.float32,
    "bonus": np.float32,
    "end_value": np.float32,  # what a truncated episode was still worth
    "terminated": bool,
    "done": bool,
    "reward_count": np.uint8,  # one byte fits in what is padding in version 1's records
    "exploring": bool,  # and so does this
}


_FRESH = 8192
"""The newest steps, from which alone the explorer learns: an older step's bonus says what was new then."""


class Sample(NamedTuple):
    records: NumpyArray
    """[n, B]: a step and those that follow it. Past the last one known, that one is repeated."""
    mask: NumpyArray
    """[n, B]: False for those repeats."""
    returns: NumpyArray
    """[B]: the discounted task reward and bonus to the episode's end; NaN while that is unknown."""


class Replay(ReplayBuffer):
    """Returns are worked out from the records, like the links, and are not saved."""

    def __init__(
        self, example: Stacks, size: int, gamma: float, device: torch.device, mask_width: int | None = None
    ) -> None:
        super().__init__(example, size, _FIELDS | mask_fields(mask_width, "next_mask"), device, extra_bytes=4)
        self._returns = np.empty(size, np.float32)
        self._gamma = gamma
        self.bonus_weight = 1.0
        """In the returns."""

    def sample(self, size: int, steps: int, rng: np.random.Generator, newest: int | None = None) -> Sample:
        """`size` transitions drawn uniformly, or from the `newest`, each with up to `steps` − 1 that follow it."""
        records, mask, slots = self.uniform(size, steps, rng, newest)
        return Sample(records, mask, self._returns[slots[0]])

    def _link(self, since: int) -> None:
        super()._link(since)
        columns = [
            self.records[name] for name in ("extrinsic_reward", "bonus", "end_value", "done", "previous")
        ]
        _fill_returns(
            self._returns, self.ring.start, since, self.ring.end, self._gamma, self.bonus_weight, *columns
        )


@kernel
def _fill_returns(
    returns: NumpyArray, start: int, since: int, end: int, gamma: float, bonus_weight: float,
    extrinsic: NumpyArray, bonus: NumpyArray, end_value: NumpyArray, done: NumpyArray, previous: NumpyArray,
) -> None:  # fmt: skip
    """Fill in the returns of the episodes that ended from step `since` on."""
    size = len(returns)
    for number in range(max(start, since), end):
        returns[number % size] = np.nan
        if done[number % size]:
            total = np.float64(end_value[number % size])
            earlier = number
            while earlier >= start:
                slot = earlier % size
                total = extrinsic[slot] + np.float32(bonus_weight) * bonus[slot] + gamma * total
                returns[slot], earlier = total, previous[slot]


class Learner(Stateful):
    stateful = ("model", "target", "optimiser")

    def __init__(self, model: QNetwork, optimiser: Adam) -> None:
        self.model, self.optimiser = model, optimiser
        self.target = copy.deepcopy(model).requires_grad_(False).eval()


class DQN(OffPolicyAgent):
    """DQN for Discrete actions. A step's bonus is computed at once, and stored beside the task's reward.

    With beta="auto" it has two sets of values. An explorer's are of the bonus alone. The exploiter's, which the
    user gets, are of the task alone, and are learned from the steps of both.
    """

    stateful = ("model", "target", "adaptive_epsilon", "explorer")
    first_explorer_share = LEAST_SHARE  # the exploiter learns from those steps too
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

    @classmethod
    def chosen_beta(cls, given: Coefficient | None, for_atari_score: bool) -> Coefficient | None:
        """Two policies on Atari, where a bonus at its own coefficient outweighs a sparse score for too long."""
        return AUTO if given is None and for_atari_score else given

    def build(self) -> None:
        super().build()
        settings = self.settings
        actions, self._first_action = self.discrete_actions()
        if settings.rescore_bonus and self.can_learn:
            self._check_rescoring()
        self.exploiter = self._learner("dqn", actions)
        self.model, self.target, self.optimiser = (
            self.exploiter.model,
            self.exploiter.target,
            self.exploiter.optimiser,
        )
        self.explorer = None if self.turns is None else self._learner("explorer", actions)
        self.exploration = Exploration(settings, actions)
        self.adaptive_epsilon = 1.0
        if settings.rescore_bonus:
            self.format = WholeFormat(self.features, self.collector.decoder.observations)
        else:
            self.format = ShrunkFormat(self.features, self.observations, settings.architecture.side)
        size = settings.replay_size if self.can_learn else 1
        self.replay = Replay(self.blank_stacks(), size, settings.gamma, self.device, self.mask_width)
        self.replay.bonus_weight = float(self.explorer is None)
        self._losses: list[torch.Tensor] = []

    def get_policy(self) -> Policy:
        epsilon = self.settings.epsilon_end
        return DQNPolicy(self.features, self.model, epsilon, self._first_action, self.mask_width)

    def act(self) -> None:
        frames, exploring = self.current_frames(), self.exploring.copy()
        with self.acting():
            values = self._values(self.model, frames)
            if self.explorer is not None and exploring.any():
                values[exploring] = self._values(self.explorer.model, frames[exploring])
            action = self.exploration.choose(
                values, self.steps, self.adaptive_epsilon, self.random, self.collector.mask
            )
            step = self.step_envs(action + self._first_action)
        intrinsic = (
            step.wrapped_bonus if self.intrinsic is None else self.intrinsic_reward(step.transitions)[0]
        )
        with self.acting():
            next_frames = self.store_frames(step)
            end_value = np.zeros(len(action))
            truncated = step.done & ~step.terminated
            if truncated.any():
                mask = None if step.next_mask is None else step.next_mask[truncated]
                last_values = masked(self._values(self.model, next_frames[truncated]), mask)
                end_value[truncated] = last_values.max(axis=1)
            self.store(
                step,
                obs=frames,
                next_obs=next_frames,
                action=action,
                extrinsic_reward=step.extrinsic_reward,
                bonus=np.zeros(len(action)) if intrinsic is None else intrinsic,
                end_value=end_value,
                terminated=step.terminated,
                exploring=exploring,
                reward_count=np.minimum(step.transitions.reward_count[0], 255),
            )
        self.train()

    def train_once(self, number: int) -> None:
        with self.learning():
            sizes = self.settings.batch_size, self.settings.n_steps
            self._losses.append(self.update(self.exploiter, self.replay.sample(*sizes, self.random)))
            if self.explorer is not None:
                self.update(self.explorer, self.replay.sample(*sizes, self.random, newest=_FRESH))

    def refresh_target(self, since: int) -> None:
        if self.steps // self.settings.target_every > since // self.settings.target_every:
            for learner in filter(None, (self.exploiter, self.explorer)):
                learner.target.load_state_dict(learner.model.state_dict())

    def end_round(self) -> None:
        if self.turns is not None:
            self.turns.revise()
        self.logger.set("policy/epsilon", self.exploration.epsilon(self.steps, self.adaptive_epsilon))
        losses, self._losses = self._losses, []
        if means := self.log_losses(("q", "td_error", "policy/value"), losses):
            # VDBE: a network has no table of states, so one ε follows each round's mean error.
            self.adaptive_epsilon = self.exploration.adapted(self.adaptive_epsilon, means["td_error"])

    @torch.no_grad()
    def targets(self, sample: Sample, learner: Learner) -> torch.Tensor:
        """[B]: what the value of each sampled action is moved towards."""
        settings, records = self.settings, sample.records
        bonus = self._rescored(sample) if settings.rescore_bonus else records["bonus"]
        total, mask, returns = records["extrinsic_reward"] + bonus, sample.mask, sample.returns
        if learner is self.explorer:
            total, returns = bonus, np.full_like(returns, np.nan)
        elif self.explorer is not None:
            # Later steps of the explorer's say nothing of what the exploiter would have done.
            total, mask = (
                records["extrinsic_reward"],
                mask & ~(records["exploring"] & (np.arange(len(mask)) > 0)[:, None]),
            )
        mask = np.logical_and.accumulate(mask)
        last = records[mask.sum(axis=0) - 1, np.arange(mask.shape[1])]
        parts = *n_step(total, mask, last["terminated"], settings.gamma), returns, records["exploring"][0]
        rewards, discounts, whole, explored = to_tensor(np.array(parts, np.float32), self.device)
        inputs = self.inputs(last["next_obs"])
        with self.computing():
            target_values = learner.target(inputs)
            chooser_values = learner.model(inputs) if settings.double else target_values
        if self.mask_width:
            allowed = to_tensor(last["next_mask"].copy(), self.device)
            chooser_values = chooser_values.masked_fill(~allowed, -torch.inf)
        bootstrapped = rewards + discounts * bootstrap_value(target_values, chooser_values)
        if self.explorer is not None:  # its return is no more than a lower bound for the exploiter
            whole = whole.where(explored == 0, whole.maximum(bootstrapped))
        return mixed_target(bootstrapped, whole, settings.monte_carlo_weight)

    @torch.enable_grad()
    def update(self, learner: Learner, sample: Sample) -> torch.Tensor:
        targets, first = self.targets(sample, learner), sample.records[0]
        action = to_tensor(first["action"].copy(), self.device)
        with self.computing():
            values = learner.model(self.inputs(first["obs"])).gather(1, action[:, None])[:, 0]
        loss = torch.nn.functional.huber_loss(values, targets)
        learner.optimiser.minimize(loss)
        return torch.stack([loss.detach(), (values.detach() - targets).abs().mean(), values.detach().mean()])

    def _rescored(self, sample: Sample) -> NumpyArray:
        assert self.intrinsic is not None
        steps = as_transitions(sample.records, sample.mask, self.replayed, self._first_action)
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

    def _learner(self, name: str, actions: int) -> Learner:
        with seeded_weights(self.seed, name):
            model = QNetwork(self.features.shapes, actions, self.settings).to(self.device)
        return Learner(model, self.optimiser_for(model))

    @torch.no_grad()
    def _values(self, model: QNetwork, frames: NumpyArray) -> NumpyArray:
        inputs = self.inputs(frames)
        with self.computing():
            return to_numpy(model(inputs))


class DQNPolicy(DeepPolicy):
    """Greedy, or ε-greedy when it samples."""

    def __init__(
        self, features: Features, model: QNetwork, epsilon: float, first_action: int, mask_width: int | None
    ) -> None:
        super().__init__(features.codec, mask_width)
        self.features, self.model, self.epsilon, self.first_action = features, model, epsilon, first_action

    def outputs(self, obs: Tree, memory: torch.Tensor | None = None) -> tuple[torch.Tensor, None]:
        return self.model(self.features(obs)), None

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        values = to_numpy(self.outputs(obs)[0])
        if rng is None:
            return masked(values, situation.mask).argmax(axis=1) + self.first_action, None
        return epsilon_greedy(values, self.epsilon, rng, mask=situation.mask) + self.first_action, None
