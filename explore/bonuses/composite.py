"""Bonuses made of bonuses: sums, products and clipping."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from explore.core.arrays import Array, NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, number
from explore.core.transitions import Batch
from explore.spaces import Codec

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
        # Whatever any part reads is checked here, before the first of them changes.
        paths = [leaf.path for part in parts for leaf in part.observations.leaves]
        keys = [path[0] for path in paths if path and isinstance(path[0], str)]
        self.observations = Codec(first.observation_space, keys=keys or None, layout="vector", warn=False)
        self.default_beta = first.default_beta
        self.episodic = any(part.episodic for part in parts)
        self.rescorable = all(part.rescorable for part in parts)
        self.counts_states = any(part.counts_states for part in parts)
        self.lifelong = self.normalized or any(part.lifelong or not part.episodic for part in parts)

    @abstractmethod
    def combine(self, rewards: NumpyArray) -> NumpyArray:
        """[parts, B] to [B]."""

    def reward(self, batch: Batch) -> Array:
        return self.combine(_valid_rows(batch, [part.score(batch.steps) for part in self.parts]))

    def visit(self, batch: Batch) -> Array:
        return self.combine(self.observe_parts(batch))

    def observe_parts(self, batch: Batch) -> NumpyArray:
        rewards = _valid_rows(batch, [part.observe(batch.steps) for part in self.parts])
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
        self.weights = np.array([number("Each weight", weight) for weight in weights])

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray((self.weights[:, None] * rewards).sum(axis=0))


class Product(Composite):
    """b = Π part."""

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards.prod(axis=0))


class Clipped(Composite):
    """b = the part's bonus, limited to [low, high]."""

    def __init__(self, part: Bonus, low: float | None = None, high: float | None = None) -> None:
        super().__init__(part)
        self.low = -math.inf if low is None else number("low", low)
        self.high = math.inf if high is None else number("high", high, low=self.low)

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
