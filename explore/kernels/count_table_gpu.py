"""A count table on a device. Probing a hash table takes as many rounds as the data need, so keys are sorted."""

import numpy as np
import torch

from explore.core.arrays import to_numpy, to_tensor
from explore.kernels.count_table import SEEDS, CountTable

_STEPS_BETWEEN_MERGES = 64


class DeviceCounts:
    """The counts of a `CountTable`. Older visits are merged by key, and recent ones are only listed.

    Keys are told apart by 64 bits of hash: among 100 million, the chance that any two are confused is 0.03%.
    """

    def __init__(self, table: CountTable, device: torch.device) -> None:
        entries = to_tensor(table.entries().view(np.int64), device)
        self._words, self._counts = entries[:, :2], entries[:, 2]
        self._chained = table.chained
        self._recent: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._hashes, order = _hashes(self._words).sort()
        self._words, self._counts = self._words[order], self._counts[order]

    @property
    def size(self) -> int:
        self._merge()
        return len(self._counts)

    @property
    def nbytes(self) -> int:
        return 32 * self.size

    def add(self, keys: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """Count the valid rows of uint8 keys [B, n] in order. Returns each row's earlier visits."""
        words = _digests(keys, self._chained)
        hashes = _hashes(words)
        self._recent.append((words, hashes, valid.long()))
        _, recent, visits = zip(*self._recent, strict=True)
        earlier = earlier_visits(torch.cat(recent), torch.cat(visits))[-len(keys) :]
        if len(self._hashes):
            place = torch.searchsorted(self._hashes, hashes).clamp_(max=len(self._hashes) - 1)
            earlier = earlier + self._counts[place] * (self._hashes[place] == hashes)
        if len(self._recent) > _STEPS_BETWEEN_MERGES:
            self._merge()
        return earlier

    def to_table(self) -> CountTable:
        self._merge()
        entries = torch.cat([self._words, self._counts[:, None]], dim=1)
        return CountTable.of(to_numpy(entries).view(np.uint64), self._chained)

    def _merge(self) -> None:
        """This makes the host wait, to learn how many keys there are."""
        if not self._recent:
            return
        words = torch.cat([self._words, *(words for words, _, _ in self._recent)])
        counts = torch.cat([self._counts, *(visits for _, _, visits in self._recent)])
        visited = counts.nonzero()[:, 0]
        words, counts = words[visited], counts[visited]
        self._hashes, place = _hashes(words).unique(return_inverse=True)
        self._counts = torch.zeros_like(self._hashes).index_add_(0, place, counts)
        self._words = words.new_zeros((len(self._hashes), 2)).index_copy_(0, place, words)
        self._recent = []


def earlier_visits(keys: torch.Tensor, visits: torch.Tensor) -> torch.Tensor:
    """For each of int64 `keys`, the sum of the `visits` of equal keys before it."""
    ordered, order = keys.sort(stable=True)
    weights = visits[order]
    before = weights.cumsum(0) - weights
    return torch.empty_like(before).scatter_(0, order, before - before[torch.searchsorted(ordered, ordered)])


def _digests(keys: torch.Tensor, chained: bool) -> torch.Tensor:
    """The two words that a `CountTable` keeps of each key, as int64."""
    padding = max(16 - keys.shape[1], -keys.shape[1] % 8)
    words = torch.nn.functional.pad(keys, (0, padding)).contiguous().view(torch.int64)
    if words.shape[1] == 2:
        return words
    if not chained:
        places = torch.arange(1, words.shape[1] + 1, device=words.device)
        return torch.stack([_mix(words ^ places * signed(seed)).sum(dim=1) for seed in SEEDS], dim=1)
    first, second = (torch.full_like(words[:, 0], signed(seed)) for seed in SEEDS)
    for word in words.unbind(dim=1):
        first, second = _mix(first ^ word), _mix(second + word) ^ first
    return torch.stack([first, second], dim=1)


def _hashes(words: torch.Tensor) -> torch.Tensor:
    return _mix(words[:, 0]) + words[:, 1]


def _mix(word: torch.Tensor) -> torch.Tensor:
    word = (word ^ shifted(word, 30)) * signed(0xBF58476D1CE4E5B9)
    word = (word ^ shifted(word, 27)) * signed(0x94D049BB133111EB)
    return word ^ shifted(word, 31)


def shifted(word: torch.Tensor, bits: int) -> torch.Tensor:
    """As if unsigned, for which torch has no arithmetic."""
    return (word >> bits) & ((1 << 64 - bits) - 1)


def signed(word: int) -> int:
    return word - (word >> 63 << 64)
