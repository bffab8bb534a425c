"""Bonuses made of bonuses: sums, products, clipping, normalising, and a copy for each reward."""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from explore.core.arrays import Array, NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore.core.options import Count, Real, Share, checked
from explore.core.transitions import Batch, Transitions
from explore.networks.statistics import ReturnScale

Value = TypeVar("Value")


class Composite(Bonus, ABC):
    """Shows every step to each of its parts, and combines their bonuses."""

    stateful = ("parts",)

    def __init__(self, *parts: Bonus) -> None:
        if not parts or not all(isinstance(part, Bonus) for part in parts):
            raise InputError(f"{type(self).__name__} is made of one or more Bonus objects, not {parts!r}.")
        if len({id(leaf) for part in parts for leaf in leaves(part)}) < sum(len(leaves(p)) for p in parts):
            raise InputError("The same bonus object is used twice, so it would count every step twice.")
        first = parts[0]
        for part in parts:
            if (part.observation_space, part.action_space) != (first.observation_space, first.action_space):
                raise InputError(f"The parts of a {type(self).__name__} must be built for the same spaces.")
        self.parts = list(parts)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.seed, self.device, self.actions = first.seed, first.device, first.actions
        self._read_as_parts()
        self.default_beta = first.default_beta
        self.episodic = any(part.episodic for part in parts)
        self.rescorable = all(part.rescorable for part in parts)
        self.counts_states = any(part.counts_states for part in parts)
        self.lifelong = self.normalized or any(part.lifelong or not part.episodic for part in parts)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        has_its_beta = self.default_beta == self.parts[0].default_beta
        super().load_state_dict(state)
        self._read_as_parts()  # a state of an earlier format changes how they read, and their defaults
        if has_its_beta:
            self.default_beta = self.parts[0].default_beta

    def _read_as_parts(self) -> None:
        """Whatever any part reads is checked here, once, before the first of them changes."""
        first, *others = (part.observations for part in self.parts)
        self.observations = first.union(others)

    @abstractmethod
    def combine(self, rewards: NumpyArray) -> NumpyArray:
        """[parts, B] to [B]."""

    def reward(self, batch: Batch) -> Array:
        return self.combine(_valid_rows(batch, [part.score(batch.checked_steps()) for part in self.parts]))

    def visit(self, batch: Batch) -> Array:
        return self.combine(self.observe_parts(batch))

    def observe_parts(self, batch: Batch) -> NumpyArray:
        rewards = _valid_rows(batch, [part.observe(batch.checked_steps()) for part in self.parts])
        self.last_counts = next((p.last_counts for p in self.parts if p.last_counts is not None), None)
        return rewards

    def pseudo_count(self, obs: Tree, action: Tree = None) -> Array:
        """The pseudo-count by the first part that counts."""
        for part in leaves(self):
            if hasattr(part, "pseudo_count") and part.counts_states == (action is None):
                counts: Array = part.pseudo_count(obs, action)
                return counts
        raise InputError(
            f"No part of this {type(self).__name__} counts {'states' if action is None else 'pairs'}."
        )

    def update(self) -> dict[str, float]:
        return _side_by_side([part.update() for part in self.parts])

    def metrics(self) -> dict[str, float]:
        return _side_by_side([part.metrics() for part in self.parts])

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        return _side_by_side([part.maps(obs) for part in self.parts])

    def identity(self) -> dict[str, Any]:
        """The parts check their own as they load."""
        return {"bonus": type(self).__name__}


class Sum(Composite):
    """b = Σ weight·part. Parts are not normalised: wrap any that needs it in `Normalized`."""

    def __init__(self, *parts: Bonus, weights: Sequence[float] | None = None) -> None:
        super().__init__(*parts)
        weights = [1.0] * len(parts) if weights is None else weights
        if len(weights) != len(parts):
            raise InputError(f"There are {len(weights)} weights for {len(parts)} parts.")
        self.weights = np.array([checked("Each weight", weight, Real) for weight in weights])

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray((self.weights[:, None] * rewards).sum(axis=0))


class Product(Composite):
    """b = Π part."""

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards.prod(axis=0))


class Clipped(Composite):
    """b = the part's bonus, limited to [low, high]."""

    def __init__(self, part: Bonus, low: Real | None = None, high: Real | None = None) -> None:
        super().__init__(part)
        self.low = -math.inf if low is None else low
        self.high = math.inf if high is None else checked("high", high, Annotated[Real, Field(ge=self.low)])

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards[0].clip(self.low, self.high))


def leaves(bonus: Bonus) -> list[Bonus]:
    return (
        [leaf for part in bonus.parts for leaf in leaves(part)] if isinstance(bonus, Composite) else [bonus]
    )


def _side_by_side(by_part: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    """Every part's curves. A name that is taken gets the part's number: "rnd", then "rnd_2"."""
    curves: dict[str, Value] = {}
    for part, own in enumerate(by_part, start=1):
        for name, value in own.items():
            while name in curves:
                name = f"{name}_{part}"
            curves[name] = value
    return curves


def _valid_rows(batch: Batch, rewards: list[Array]) -> NumpyArray:
    return np.array([batch.select(to_numpy(part)) for part in rewards], np.float64)


class Normalized(Composite):
    """The part's bonus, divided by the running deviation of its sum discounted by `gamma`."""

    normalized = True
    stateful = ("scale",)

    def __init__(self, part: Bonus, gamma: Share = 0.99) -> None:
        super().__init__(part)
        self.scale = ReturnScale(gamma)

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(self.scale.scale(rewards[0]))

    def visit(self, batch: Batch) -> Array:
        rewards, valid = np.zeros(batch.shape), np.zeros(batch.shape, bool)
        rewards[batch.time, batch.env] = self.observe_parts(batch)[0]
        valid[batch.time, batch.env] = True
        return batch.select(self.scale.advance(rewards, valid))


class PerReward(Composite):
    """b = the bonus of copy min(k, copies − 1), where k is the number of positive rewards so far in the episode.

    A key or a sword changes what can be done while it hardly changes the screen. With a copy of the
    bonus for each k, places that were worn out before the reward are new again after it.

    Args:
        bonus: the first copy. The others start as it is now.
        copies: bounds the memory. Steps after more rewards than that share the last copy.
    """

    stateful = ("latest_copy",)

    def __init__(self, bonus: Bonus, copies: Annotated[Count, Field(le=256)] = 12) -> None:
        super().__init__(bonus, *(copy.deepcopy(bonus) for _ in range(copies - 1)))
        self.lifelong = bonus.lifelong
        self.normalize_by_default, self.normalized = bonus.normalize_by_default, bonus.normalized
        self.latest_copy = np.zeros(0, np.int64)
        """For an episodic bonus, the copy that each env's last step went to."""

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards.sum(axis=0))  # a copy gives 0 for the rows of the others

    def reward(self, batch: Batch) -> Array:
        shares = self._shares(batch, self._copies(batch), batch.first)
        return batch.select(self.combine(np.stack([to_numpy(part.score(steps)) for part, steps in shares])))

    def visit(self, batch: Batch) -> Array:
        copies = self._copies(batch)
        rewards = []
        counts = np.zeros(batch.shape)
        first = batch.first | self._note_changes(batch, copies) if self.episodic else batch.first
        for part, steps in self._shares(batch, copies, first):
            rewards.append(to_numpy(part.observe(steps)))
            if part.last_counts is not None:
                counts[np.asarray(steps.valid)] = part.last_counts
                self.last_counts = to_numpy(batch.select(counts))
        return batch.select(self.combine(np.stack(rewards)))

    def pseudo_count(self, obs: Tree, action: Tree = None) -> Array:
        """The visits after any number of rewards."""
        if not hasattr(self.parts[0], "pseudo_count"):
            raise InputError(f"{type(self.parts[0]).__name__} has no counts.")
        first, *others = (part.pseudo_count(obs, action) for part in self.parts)  # type: ignore[attr-defined]
        total: Array = sum(others, first)
        return total

    def update(self) -> dict[str, float]:
        """Each loss is the mean over the copies that had something to fit."""
        losses = _by_name([part.update() for part in self.parts])
        return {name: float(np.mean(each)) for name, each in losses.items()}

    def metrics(self) -> dict[str, float]:
        """Sizes are added up. The rest are the first copy's."""
        metrics = _by_name([part.metrics() for part in self.parts])
        sizes = ("memory/", "coverage/")
        return {tag: sum(each) if tag.startswith(sizes) else each[0] for tag, each in metrics.items()}

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        return self.parts[0].maps(obs)

    def _copies(self, batch: Batch) -> NumpyArray:
        """[B]: the copy that each row belongs to."""
        if batch.steps.reward_count is None:
            raise InputError("PerReward needs the reward_count of its Transitions.")
        counts = to_numpy(batch.steps.reward_count)
        if counts.shape != batch.shape:
            raise InputError(f"reward_count has shape {counts.shape}, but [T, N] is {batch.shape}.")
        counts = to_numpy(batch.select(counts))
        if not ((counts >= 0) & (counts == np.floor(counts))).all():
            raise InputError("reward_count must hold whole numbers of at least 0.")
        return np.asarray(np.minimum(counts, len(self.parts) - 1).astype(np.int64))

    def _note_changes(self, batch: Batch, copies: NumpyArray) -> NumpyArray:
        """[B]: the rows that move on to another copy, for which they open an episode."""
        self.latest_copy = np.pad(self.latest_copy, (0, max(0, batch.num_envs - len(self.latest_copy))))
        changed = np.zeros(len(batch), bool)
        for row, env in enumerate(batch.env):
            changed[row] = copies[row] != self.latest_copy[env]
            self.latest_copy[env] = copies[row]
        return changed

    def _shares(
        self, batch: Batch, copies: NumpyArray, first: NumpyArray
    ) -> Iterator[tuple[Bonus, Transitions]]:
        """Each copy that has rows, and the steps with only those rows valid."""
        owner = np.full(batch.shape, -1)
        opens = np.zeros(batch.shape, bool)
        owner[batch.time, batch.env], opens[batch.time, batch.env] = copies, first
        for index in np.unique(copies):
            steps = dataclasses.replace(batch.checked_steps(), first=opens, valid=owner == index)
            yield self.parts[index], steps


def _by_name(results: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for result in results for name in result)
    return {name: [result[name] for result in results if name in result] for name in names}
