"""Memory that lasts for one episode of one env."""

from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, map_tree, to_tensor
from explore.core.state import Stateful
from explore.core.transitions import Batch
from explore.kernels.count_table import CountTable, digests
from explore.models.keys import KeyFunction, Keys
from explore.spaces import Codec

_BINS = 32  # exact floats seldom repeat, even within an episode
_LEAST_PRUNED = 4096  # keys


class Episodes(Stateful):
    """Numbers each env's episodes, so that no two share a number. A change of N opens new ones."""

    stateful = ("current",)

    def __init__(self) -> None:
        self.current: Any = np.zeros(0, np.int64)
        """Each env's open episode; 0 before its first."""

    def advance(self, batch: Batch) -> tuple[NumpyArray, NumpyArray]:
        """For each row, whether it opens an episode, and that episode's number."""
        opens = self.opening(batch)
        opened = np.zeros(batch.shape, np.int64)
        opened[batch.time[opens], batch.env[opens]] = self.current.max(initial=0) + 1 + np.arange(opens.sum())
        numbers = np.maximum(np.maximum.accumulate(opened), self._continued(batch))
        self.current = numbers[-1]
        return opens, numbers[batch.time, batch.env]

    def advance_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """The episodes' numbers, for one step of each env. `current` is left on the device."""
        current = to_tensor(self._continued(batch), valid.device)
        opens = valid & (first | (current == 0))
        self.current = numbers = torch.where(opens, current.max() + opens.cumsum(0), current)
        return numbers

    def opening(self, batch: Batch) -> NumpyArray:
        """Which rows open an episode. Changes nothing."""
        opens = batch.first.copy()
        envs, earliest = np.unique(batch.env, return_index=True)
        opens[earliest[self._continued(batch)[envs] == 0]] = True
        return opens

    def _continued(self, batch: Batch) -> NumpyArray:
        return self.current if len(self.current) == batch.num_envs else np.zeros(batch.num_envs, np.int64)


class EpisodeCounts(Stateful):
    """Visits to each key within its episode. The state that an episode opens in counts as visited."""

    stateful = ("episodes", "table", "prune_at")

    def __init__(self, codec: Codec, key: KeyFunction | str | None, batched: bool, bins: int | None) -> None:
        self.keys = Keys(codec, key, batched, _BINS if key is None and bins is None else bins)
        self.episodes, self.table, self.prune_at = Episodes(), CountTable(), _LEAST_PRUNED

    def add(self, batch: Batch) -> NumpyArray:
        """[B] visits to each row's successor, that visit included."""
        # A key function may raise, so it runs before anything changes.
        opening = np.flatnonzero(self.episodes.opening(batch))
        reached = self.keys(batch.next_obs)
        starts = self.keys(map_tree(lambda rows: rows[opening], batch.obs)) if len(opening) else None
        _, episode = self.episodes.advance(batch)
        if starts is not None:
            self.table.add(_in_episode(starts, episode[opening]))
        counts = self.table.add(_in_episode(reached, episode))
        if self.table.size > self.prune_at:
            self.table.keep_second_words(self.episodes.current)
            self.prune_at = max(2 * self.table.size, _LEAST_PRUNED)
        return counts


def _in_episode(keys: NumpyArray, episode: NumpyArray) -> NumpyArray:
    """Two words: 64 bits of the key, which is ample for one episode, and then the episode's number."""
    return np.stack([_folded(digests(keys)), episode.astype(np.uint64)], axis=1).view(np.uint8)


def _folded(words: NumpyArray) -> NumpyArray:
    """Two words may be a short key as it stands, so they are digested before one is dropped."""
    return (
        words[:, 0] if words.shape[1] == 1 else digests(np.pad(words, [(0, 0), (0, 1)]).view(np.uint8))[:, 0]
    )
