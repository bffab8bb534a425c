"""The loop that DQN and DQN-SIL share: act, store the step, and now and then learn from replay."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from explore.core.arrays import NumpyArray, Tree
from explore.core.options import Count, Whole
from explore.core.ring import Ring
from explore_agents.core.agent import ROUND
from explore_agents.core.collector import Step
from explore_agents.core.deep import DeepAgent
from explore_agents.core.memory import require_memory
from explore_agents.networks.encoders import NetworkSettings
from explore_agents.networks.inputs import NormalizedFeatures
from explore_agents.replay.buffer import ReplayBuffer, Stacks
from explore_agents.replay.formats import Format


class OffPolicySettings(NetworkSettings):
    """docs/agents.md describes them."""

    replay_size: Count
    learning_starts: Whole
    train_every: Count
    batch_size: Annotated[Count, Field(le=2**20)]
    target_every: Count


class OffPolicyAgent(DeepAgent):
    """Subclasses build `format` and `replay`, and say how to act and how to learn."""

    settings: OffPolicySettings
    format: Format
    replay: ReplayBuffer

    def build(self) -> None:
        super().build()
        self._open: tuple[Stacks, NumpyArray] | None = None
        self._trained_to = 0
        if self.can_learn:  # a minibatch's inputs and hidden layers, for a step and its successor
            row = sum(map(math.prod, self.features.shapes)) + sum(self.settings.architecture.hidden)
            require_memory(
                8 * row * self.settings.batch_size, "batch_size", self.settings.batch_size, self.device
            )

    @abstractmethod
    def act(self) -> None:
        """Take one action in every env, `store` the step, and `train`."""

    @abstractmethod
    def train_once(self, number: int) -> None:
        """Make the update that is due after `number` × `train_every` steps."""

    @abstractmethod
    def refresh_target(self, since: int) -> None:
        """Bring the target network up to date, for the steps from `since` on."""

    @abstractmethod
    def end_round(self) -> None:
        """Add what was learned since the last call to the curves."""

    @property
    def replay_buffers(self) -> dict[str, Ring]:
        return self.replay.rings if self.can_learn else {}

    def restore(self, saved: Mapping[str, Any]) -> None:
        super().restore(saved)
        self.replay.relink()
        self._open, self._trained_to = None, self.steps

    def advance(self, until: int) -> None:
        until = min(until, (self.steps // ROUND + 1) * ROUND)
        while self.steps < until:
            self.act()
        self.end_round()

    def train(self) -> None:
        """Make the updates, and the copy to the target network, that have come due."""
        settings, before, self._trained_to = self.settings, self._trained_to, self.steps
        if self.steps >= settings.learning_starts and len(self.replay):
            self._follow_observations(is_due=self.steps // ROUND > before // ROUND)
            for number in range(before // settings.train_every, self.steps // settings.train_every):
                self.train_once(number)
        self.refresh_target(before)

    def blank_stacks(self) -> Stacks:
        """An observation of each env, for replay to take its shapes from."""
        whole = self.collector.decoder.observations
        rows = [leaf.some_value() for leaf in whole.leaves]
        blank = [np.stack([row] * self.env.num_envs) for row in rows]
        return self.format.to_stacks(whole.join(blank))

    def current_frames(self) -> NumpyArray:
        """The frame numbers of the observations to act in, [N, width]."""
        if self._open is None:
            stacks = self.format.to_stacks(self.collector.obs)
            self._open = stacks, self.replay.frames.add(stacks)
        return self._open[1]

    def store_frames(self, step: Step) -> NumpyArray:
        """Store the observations that `step` led to, and return their frame numbers."""
        assert self._open is not None
        successors = self.format.to_stacks(step.next_obs)
        numbers = self.replay.frames.add_successors(successors, *self._open)
        self._open = successors, numbers
        return numbers

    def store(self, step: Step, **fields: NumpyArray) -> NumpyArray:
        """Add `step` to replay, after `store_frames`. Returns the numbers of its valid rows."""
        assert self._open is not None
        if step.next_mask is not None:
            fields["next_mask"] = step.next_mask
        added = self.replay.add(step.transitions.valid[0], done=step.done, **fields)
        if step.done.any():  # those envs may have been reset already
            stacks = self.format.to_stacks(self.collector.obs)
            numbers = self._open[1].copy()
            numbers[step.done] = self.replay.frames.add([stack[step.done] for stack in stacks])
            self._open = stacks, numbers
        return added

    def inputs(self, frames: NumpyArray) -> list[torch.Tensor]:
        """What the network takes, for a batch of frame numbers."""
        return self.features.unpack(self.format.packed(self.replay.frames.take(frames)), self.dtype)

    def replayed(self, frames: NumpyArray) -> Tree:
        """What the bonus takes, for a batch of frame numbers."""
        return self.format.observations(self.replay.frames.take(frames))

    def _follow_observations(self, is_due: bool) -> None:
        """The inputs' statistics come from replay, before the first update and then once a round."""
        features = self.features
        if (
            isinstance(features, NormalizedFeatures)
            and features.moments
            and (is_due or not features.moments.count)
        ):
            frames = self.replay.uniform(ROUND, 1, self.random).records["next_obs"][0]
            features.add(self.format.packed(self.replay.frames.take(frames)))
