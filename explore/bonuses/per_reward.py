"""Counting afresh after each reward."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from explore.bonuses.composite import Composite
from explore.core.arrays import Array, NumpyArray, Tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, integer
from explore.core.transitions import Batch, Transitions

_MOST_COPIES = 256


class PerReward(Composite):
    """b = the bonus of copy min(k, copies − 1), where k is the number of positive rewards so far in the episode.

    A key or a sword changes what can be done while it hardly changes the screen. With a copy of the
    bonus for each k, places that were worn out before the reward are new again after it.

    Args:
        bonus: the first copy. The others start as it is now.
        copies: bounds the memory. Steps after more rewards than that share the last copy.
    """

    stateful = ("latest_copy",)

    def __init__(self, bonus: Bonus, copies: int = 12) -> None:
        count = integer("copies", copies, 1, _MOST_COPIES)
        super().__init__(bonus, *(copy.deepcopy(bonus) for _ in range(count - 1)))
        self.observations, self.lifelong = bonus.observations, bonus.lifelong
        self.normalize_by_default, self.normalized = bonus.normalize_by_default, bonus.normalized
        self.latest_copy = np.zeros(0, np.int64)
        """For an episodic bonus, the copy that each env's last step went to."""

    def combine(self, rewards: NumpyArray) -> NumpyArray:
        return np.asarray(rewards.sum(axis=0))  # a copy gives 0 for the rows of the others

    def reward(self, batch: Batch) -> Array:
        shares = self._shares(batch, self._copies(batch), batch.first)
        return batch.select(self.combine(np.stack([to_numpy(part.score(steps)) for part, steps in shares])))

    def visit(self, batch: Batch) -> Array:
        copies, rewards, counts = self._copies(batch), [], np.zeros(batch.shape)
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
        return {
            name: float(np.mean(each)) for name, each in _by_name([p.update() for p in self.parts]).items()
        }

    def metrics(self) -> dict[str, float]:
        """Sizes are added up. The rest are the first copy's."""
        metrics = _by_name([part.metrics() for part in self.parts])
        return {
            tag: sum(each) if tag.startswith(("memory/", "coverage/")) else each[0]
            for tag, each in metrics.items()
        }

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
            changed[row], self.latest_copy[env] = copies[row] != self.latest_copy[env], copies[row]
        return changed

    def _shares(
        self, batch: Batch, copies: NumpyArray, first: NumpyArray
    ) -> Iterator[tuple[Bonus, Transitions]]:
        """Each copy that has rows, and the steps with only those rows valid."""
        owner, opens = np.full(batch.shape, -1), np.zeros(batch.shape, bool)
        owner[batch.time, batch.env], opens[batch.time, batch.env] = copies, first
        for index in np.unique(copies):
            yield self.parts[index], dataclasses.replace(batch.steps, first=opens, valid=owner == index)


def _by_name(results: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for result in results for name in result)
    return {name: [result[name] for result in results if name in result] for name in names}
