"""Visit counts by key: an exact hash table, and a sketch of fixed size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.kernels.compiler import kernel

_COUNT = 2  # a slot is (first word, second word, count); a count of 0 marks it free
SEEDS = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
"""Of a digest's two words."""
_FIRST, _SECOND = map(np.uint64, SEEDS)


class CountTable(Stateful):
    """Counts rows of bytes, by open addressing, in 48 to 96 bytes per distinct key.

    Keys of up to 16 bytes are stored whole. Longer ones are stored as a 128-bit digest: among
    a billion keys, the chance that any two are confused is about 1e-21.
    """

    stateful = ("slots", "size", "chained")

    def __init__(self) -> None:
        self.slots: NumpyArray = np.zeros((1024, 3), np.uint64)
        self.size = 0
        self.chained = False
        """Which of the `digests` it holds. Only a table that was saved with chained ones goes on with them."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict({"chained": True, **state})

    @classmethod
    def of(cls, entries: NumpyArray, chained: bool) -> "CountTable":
        """The inverse of `entries`."""
        table = cls()
        length = max(len(table.slots), 1 << (2 * len(entries)).bit_length())
        table.slots, table.size = _rebuilt(entries, length), len(entries)
        table.chained = chained
        return table

    def entries(self) -> NumpyArray:
        """uint64 [size, 3]: the two words of each key, and its count."""
        return np.asarray(self.slots[self.slots[:, _COUNT] > 0])

    def add(self, keys: NumpyArray) -> NumpyArray:
        """Count uint8 keys [B, n] in order. Returns each one's count, that visit included."""
        words = digests(keys, self.chained)
        counts = np.empty(len(words), np.int64)
        done = 0
        while True:
            done, self.size = _add(self.slots, self.size, words, counts, done)
            if done == len(words):
                return counts
            self.slots = _rebuilt(self.slots, 2 * len(self.slots))

    def add_one(self, key: NumpyArray) -> int:
        """`add`, for [1, n], in one call."""
        if 2 * self.size >= len(self.slots):
            return int(self.add(key)[0])
        count, self.size = _add_one(self.slots, self.size, key, self.chained)
        return count

    def get(self, keys: NumpyArray) -> NumpyArray:
        """The counts of uint8 keys [B, n]."""
        return _get(self.slots, digests(keys, self.chained))

    def keep_second_words(self, words: NumpyArray) -> None:
        """Forget every 16-byte key whose second half is not one of `words`."""
        kept = self.slots[(self.slots[:, _COUNT] > 0) & np.isin(self.slots[:, 1], words.astype(np.uint64))]
        self.slots, self.size = _rebuilt(kept, len(self.slots)), len(kept)

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes


class CountSketch(Stateful):
    """A count-min sketch (Cormode and Muthukrishnan 2005), with the calls of a `CountTable`.

    A key has one counter in each of four rows, and its count is the least of them. A visit raises only
    those that hold that least value. Counts are never too low, and too high only where all four are shared.
    """

    stateful = ("counters", "size")

    def __init__(self, nbytes: int) -> None:
        self.counters = np.zeros((4, nbytes // 16), np.uint32)
        self.size = 0
        """The keys that were new when they came."""

    def add(self, keys: NumpyArray) -> NumpyArray:
        counts = _sketch(self.counters, digests(keys), True)
        self.size += int((counts == 1).sum())
        return counts

    def add_one(self, key: NumpyArray) -> int:
        return int(self.add(key)[0])

    def get(self, keys: NumpyArray) -> NumpyArray:
        return _sketch(self.counters, digests(keys), False)

    @property
    def nbytes(self) -> int:
        return self.counters.nbytes


def digests(keys: NumpyArray, chained: bool = True) -> NumpyArray:
    """Keys as one or two 64-bit words each.

    A long key's words are mixed in one after another, or else each with its place and then summed, which a GPU
    does all at once.
    """
    rows, length = keys.shape
    if length % 8:
        keys = np.concatenate([keys, np.zeros((rows, -length % 8), np.uint8)], axis=1)
    words = np.ascontiguousarray(keys).view(np.uint64)
    return words if words.shape[1] <= 2 else _digest(words, chained)


def hashes(keys: NumpyArray) -> NumpyArray:
    """Keys as int64, spread evenly from 0 to 2⁶³."""
    long_keys = np.pad(
        keys, [(0, 0), (0, max(0, 24 - keys.shape[1]))]
    )  # short ones would be kept as they are
    return np.asarray(digests(long_keys)[:, 0] >> np.uint64(1), np.int64)


@kernel
def _mix(word: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: one to one, and every input bit reaches every output bit."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def _digest(words: NumpyArray, chained: bool) -> NumpyArray:
    result = np.empty((len(words), 2), np.uint64)
    for row in range(len(words)):
        first, second = (_FIRST, _SECOND) if chained else (np.uint64(0), np.uint64(0))
        for index, word in enumerate(words[row]):
            if chained:
                first, second = _mix(first ^ word), _mix(second + word) ^ first
            else:
                first += _mix(word ^ np.uint64(index + 1) * _FIRST)
                second += _mix(word ^ np.uint64(index + 1) * _SECOND)
        result[row, 0], result[row, 1] = first, second
    return result


@kernel
def _find(slots: NumpyArray, first: np.uint64, second: np.uint64) -> np.uint64:
    """The slot that holds the key, or the free one where it belongs."""
    mask = np.uint64(len(slots) - 1)
    slot = _mix(first + second * np.uint64(0x9E3779B97F4A7C15)) & mask
    while slots[slot, _COUNT] and (slots[slot, 0] != first or slots[slot, 1] != second):
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _add(slots: NumpyArray, size: int, words: NumpyArray, counts: NumpyArray, start: int) -> tuple[int, int]:
    """Count rows from `start` until the table is half full. Returns the next row and the new size."""
    for row in range(start, len(words)):
        first, second = words[row, 0], words[row, 1] if words.shape[1] == 2 else np.uint64(0)
        slot = _find(slots, first, second)
        if not slots[slot, _COUNT]:
            if 2 * size >= len(slots):
                return row, size
            slots[slot, 0], slots[slot, 1] = first, second
            size += 1
        slots[slot, _COUNT] += np.uint64(1)
        counts[row] = slots[slot, _COUNT]
    return len(words), size


@kernel
def _add_one(slots: NumpyArray, size: int, key: NumpyArray, chained: bool) -> tuple[int, int]:
    words, counts = np.zeros((1, (key.shape[1] + 7) // 8), np.uint64), np.empty(1, np.int64)
    words.view(np.uint8)[0, : key.shape[1]] = key[0]
    size = _add(slots, size, words if words.shape[1] <= 2 else _digest(words, chained), counts, 0)[1]
    return counts[0], size


@kernel
def _get(slots: NumpyArray, words: NumpyArray) -> NumpyArray:
    counts = np.empty(len(words), np.int64)
    for row in range(len(words)):
        second = words[row, 1] if words.shape[1] == 2 else np.uint64(0)
        counts[row] = slots[_find(slots, words[row, 0], second), _COUNT]
    return counts


@kernel
def _rebuilt(slots: NumpyArray, length: int) -> NumpyArray:
    table = np.zeros((length, 3), np.uint64)
    for old in range(len(slots)):
        if slots[old, _COUNT]:
            new = _find(table, slots[old, 0], slots[old, 1])
            for field in range(3):
                table[new, field] = slots[old, field]
    return table


@kernel
def _sketch(counters: NumpyArray, words: NumpyArray, add: bool) -> NumpyArray:
    depth, width = counters.shape
    counts, columns = np.empty(len(words), np.int64), np.empty(depth, np.uint64)
    for row in range(len(words)):
        state = _mix(words[row, 0]) ^ (words[row, 1] if words.shape[1] == 2 else np.uint64(0))
        least = 2**32 - 1 - add  # a full counter stays full
        for level in range(depth):
            state = _mix(state + np.uint64(0x9E3779B97F4A7C15))
            columns[level] = state % np.uint64(width)
            least = min(least, counters[level, columns[level]])
        counts[row] = least + add
        for level in range(depth * add):
            counters[level, columns[level]] = max(counters[level, columns[level]], least + 1)
    return counts
