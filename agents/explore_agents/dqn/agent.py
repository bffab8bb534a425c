"""DQN's loop: act, store the step with its bonus, and now and then learn from replay."""

import copy
from typing import Any

import numpy as np
import torch

from explore.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.errors import InputError
from explore.seeding import seeded_weights
from explore.transitions import Transitions
from explore_agents.agent import ROUND
from explore_agents.choice import epsilon_greedy
from explore_agents.deep import DeepAgent
from explore_agents.dqn import maths
from explore_agents.dqn.frames import PackedFormat, Stacks, WholeFormat
from explore_agents.dqn.model import QNetwork
from explore_agents.dqn.replay import Replay, Sample
from explore_agents.dqn.settings import DQNSettings
from explore_agents.exploration import Exploration
from explore_agents.ring import Ring


class DQN(DeepAgent):
    """DQN for Discrete actions. A step's bonus is paid at once, and stored beside the task's reward."""

    stateful = ("model", "target", "adaptive_epsilon")
    settings_class = DQNSettings
    settings: DQNSettings
    bonus_update_every = 512

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "replay_size": 500_000 if pixels else 100_000,
            "learning_starts": 5000 if pixels else 500,
            "train_every": 32 if pixels else 8,
            "batch_size": 128 if pixels else 64,
            "target_every": 4000 if pixels else 500,
            "learning_rate": 2.5e-4 if network == "nature" else 5e-4 if pixels else 1e-3,
            "epsilon_steps": 50_000 if pixels else 10_000,
        }

    def build(self) -> None:
        super().build()
        (actions, self._first_action), settings = self.discrete_actions(), self.settings
        if settings.rescore_bonus and self.can_learn:
            self._check_rescoring()
        with seeded_weights(self.seed, "dqn"):
            self.model = QNetwork(self.features.shapes, actions, settings).to(self.device)
        self.target = copy.deepcopy(self.model).requires_grad_(False)
        self.optimise(self.model)
        self.exploration = Exploration(settings, actions)
        self.adaptive_epsilon = 1.0
        whole = self.collector.decoder.observations
        self.format = (
            WholeFormat(self.features, whole) if settings.rescore_bonus else PackedFormat(self.features)
        )
        blank = whole.join([np.zeros((self.env.num_envs, *leaf.shape), leaf.dtype) for leaf in whole.leaves])
        size = settings.replay_size if self.can_learn else 1
        self.replay = Replay(self.format.to_stacks(blank), size, settings.gamma, self.device)
        self._open: tuple[Stacks, NumpyArray] | None = None
        """The observations to act in, and the numbers of their frames."""

    @property
    def logs(self) -> dict[str, Ring]:
        return self.replay.logs if self.can_learn else {}

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self.replay.relink()
        self._open = None

    def advance(self, until: int) -> None:
        settings, losses = self.settings, []
        until = min(until, (self.steps // ROUND + 1) * ROUND)
        while self.steps < until:
            before = self.steps
            with self.acting():
                self.act()
            if self.steps >= settings.learning_starts and len(self.replay):
                for _ in range(self.steps // settings.train_every - before // settings.train_every):
                    with self.learning():
                        losses.append(
                            self.update(
                                self.replay.sample(settings.batch_size, settings.n_steps, self.random)
                            )
                        )
            if self.steps // settings.target_every > before // settings.target_every:
                self.target.load_state_dict(self.model.state_dict())
        self.curves.set("policy/epsilon", self.exploration.epsilon(self.steps, self.adaptive_epsilon))
        if means := self.log_losses(("q", "td_error", "policy/value"), losses):
            # VDBE: a network has no table of states, so one ε follows each round's mean error.
            self.adaptive_epsilon = self.exploration.adapted(self.adaptive_epsilon, means["td_error"])

    def choose(self, obs: Tree, random: np.random.Generator | None) -> NumpyArray:
        values = self._values(self.features(obs))
        best = (
            values.argmax(axis=1)
            if random is None
            else epsilon_greedy(values, self.settings.epsilon_end, random)
        )
        return np.asarray(best + self._first_action)

    def act(self) -> None:
        """Take one step of every env, and store it."""
        frames = self.replay.frames
        if self._open is None:
            stacks = self.format.to_stacks(self.collector.obs)
            self._open = stacks, frames.add(stacks)
        stacks, numbers = self._open
        action = self.exploration.choose(
            self._values(self._inputs(numbers)), self.steps, self.adaptive_epsilon, self.random
        )
        step = self.step_envs(action + self._first_action)
        paid = step.wrapped_bonus if self.payer is None else self.pay(step.transitions)[0]

        successors = self.format.to_stacks(map_tree(lambda rows: rows[0], step.transitions.next_obs))
        next_numbers = frames.add_successors(successors, stacks, numbers)
        end_value, cut_short = np.zeros(len(action)), step.ended & ~step.terminated
        if cut_short.any():
            end_value[cut_short] = self._values(self._inputs(next_numbers[cut_short])).max(axis=1)
        self.replay.add(
            step.transitions.valid[0],
            obs=numbers,
            next_obs=next_numbers,
            action=action,
            task_reward=step.task_reward,
            bonus=np.zeros(len(action)) if paid is None else paid,
            end_value=end_value,
            terminated=step.terminated,
            ended=step.ended,
        )
        if step.ended.any():  # those envs may have been reset already
            successors = self.format.to_stacks(self.collector.obs)
            next_numbers[step.ended] = frames.add([stack[step.ended] for stack in successors])
        self._open = successors, next_numbers

    @torch.no_grad()
    def targets(self, sample: Sample) -> torch.Tensor:
        """[B]: what the value of each sampled action is moved towards."""
        settings, records = self.settings, sample.records
        bonus = self._rescored(sample) if settings.rescore_bonus else records["bonus"]
        parts = maths.n_step(
            records["task_reward"] + bonus, sample.taken, records["terminated"][-1], settings.gamma
        )
        rewards, discounts, returns = to_tensor(np.array([*parts, sample.returns], np.float32), self.device)
        inputs = self._inputs(records["next_obs"][-1])
        with self.computing():
            target_values = self.target(inputs)
            value = maths.bootstrap_value(
                target_values, self.model(inputs) if settings.double else target_values
            )
        return maths.mixed_target(rewards + discounts * value, returns, settings.monte_carlo_weight)

    @torch.enable_grad()
    def update(self, sample: Sample) -> torch.Tensor:
        targets, first = self.targets(sample), sample.records[0]
        action = to_tensor(first["action"].copy(), self.device)
        with self.computing():
            values = self.model(self._inputs(first["obs"])).gather(1, action[:, None])[:, 0]
        loss = torch.nn.functional.huber_loss(values, targets)
        self.optimiser.descend(loss)
        return torch.stack([loss.detach(), (values.detach() - targets).abs().mean(), values.detach().mean()])

    def _rescored(self, sample: Sample) -> NumpyArray:
        assert self.payer is not None
        assert isinstance(self.format, WholeFormat)
        whole, records = self.format, sample.records[sample.taken]
        obs, next_obs = (
            whole.observations(self.replay.frames.take(records[name])) for name in ("obs", "next_obs")
        )
        rows = obs, records["action"] + self._first_action, next_obs
        bonus = np.zeros(sample.taken.shape, np.float32)
        with self.timers.phase("bonus"):
            bonus[sample.taken] = self.payer.score(Transitions(*map_tree(lambda array: array[None], rows)))[0]
        return bonus

    def _check_rescoring(self) -> None:
        if self.bonus is None:
            raise InputError(
                "rescore_bonus needs the bonus itself: give it as bonus=, on an env that is not wrapped."
            )
        if self.bonus.episodic or not self.bonus.rescorable:
            cause = (
                "depends on the episode so far" if self.bonus.episodic else "takes an optimiser step per row"
            )
            raise InputError(
                f"rescore_bonus cannot be used with {type(self.bonus).__name__}, whose score {cause}."
            )

    def _inputs(self, numbers: NumpyArray) -> list[torch.Tensor]:
        return self.features.unpack(self.format.packed(self.replay.frames.take(numbers)), self.dtype)

    @torch.no_grad()
    def _values(self, inputs: list[torch.Tensor]) -> NumpyArray:
        with self.computing():
            return to_numpy(self.model(inputs))
