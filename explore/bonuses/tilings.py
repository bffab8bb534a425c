"""Which pairs of entries `tiles` counts, and which entries have outgrown their bins."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray, same_kind, to_numpy
from explore.core.state import Stateful

_MOST_PAIRS = 1024
_PLACES = 16
_FEWEST_MOVES, _FEWEST_OUTCOMES, _NOISY_SHARE = 16, 7, 0.25
_OUTGROWN_SHARE = 1 / 8


class Tilings(Stateful):
    """Chooses which entries are paired, from how each has moved between 16 places.

    Those that never change are not, and nor is noise. An entry is noise if a quarter of its moves are from places
    whose next could be any of 7 or more.

    Args:
        bins: of each entry, or 0 for one that is taken as it is.
        categories: which entries have values in no order, so that any jump may be a step.
    """

    stateful = ("moves", "last", "loads", "pairs", "divisors", "sides", "offsets")

    def __init__(self, bins: NumpyArray, categories: NumpyArray) -> None:
        self._spans, self._categories = np.where(bins > 0, bins, 256), categories
        self._widths: Any = np.where(bins > 0, bins, _PLACES)
        self.moves: Any = np.zeros((len(bins), _PLACES, _PLACES), np.int32)
        self.last: Any = np.zeros((0, len(bins)), np.uint8)
        self.loads: Any = np.zeros(0, np.int64)
        self.pairs: Any = _pairs(np.ones(len(bins), bool))
        self.divisors: Any = np.ones(len(bins), np.int64)
        self.sides: Any = np.zeros((3, len(bins)), np.int64)
        """How often each entry has lately been below its bins, in them, and above them."""
        self.offsets: Any = np.zeros(len(bins), np.int64)
        """Added to levels, so that new bins do not inherit the counts of old ones."""
        self._binned, self._signs = bins > 0, np.arange(-1, 2)[:, None, None]

    def places(self, levels: Any) -> Any:
        scaled = levels * _PLACES // self._widths
        return (scaled + scaled // _PLACES) % _PLACES

    def as_counted(self, levels: Any) -> Any:
        """Noise gets one cell for its whole range. It is still seen if it goes far outside."""
        return (levels + self.divisors // 4) // self.divisors + self.offsets

    def count_sides(self, levels: Any, valid: Any = True) -> None:
        self.sides += (((levels // self._widths).clip(-1, 1) == self._signs) & valid).sum(1)

    def take_outgrown(self) -> NumpyArray:
        """[2, entries]: which have often been below their bins since the last call, and which above.

        The caller gives those new bins. A rare outlier is not enough, or it would cost an entry its detail.
        """
        sides = to_numpy(self.sides)
        outgrown: NumpyArray = (sides[::2] > _OUTGROWN_SHARE * sides.sum(axis=0)) & self._binned
        self.offsets = self.offsets + same_kind(np.where(outgrown.any(axis=0), 1 << 22, 0), self.offsets)
        self.sides = self.sides * 0
        return outgrown

    def choose(self) -> None:
        moves = to_numpy(self.moves)
        departures = moves.sum(axis=2).astype(float)
        # The pairs of moves from a place that had the same outcome.
        repeats = np.einsum("ijk,ijk->ij", moves, moves, dtype=float) - departures
        at_random = (departures >= _FEWEST_MOVES) & (
            _FEWEST_OUTCOMES * repeats < departures * (departures - 1)
        )
        total = departures.sum(axis=1)
        noisy = ((departures * at_random).sum(axis=1) > _NOISY_SHARE * total) & ~self._categories
        noisy &= ((total > 0) & ~noisy).any()  # or nothing would be left to see
        self.pairs = same_kind(_pairs((total > 0) & ~noisy), self.moves)
        self.divisors = same_kind(np.where(noisy, 2 * self._spans, 1), self.moves)

    def move(self, to: Callable[[Any], Any]) -> None:
        for name in (*self.stateful, "_widths", "_signs"):
            setattr(self, name, to(getattr(self, name)))


def _pairs(paired: NumpyArray) -> NumpyArray:
    """[tilings, 3]: two entries, and a number that stays theirs. The entries not `paired` are counted singly.

    Each is paired with as many of the next as make about 1,024 pairs, which up to 45 entries is all.
    """
    entries = np.flatnonzero(paired)
    reach = min(max(_MOST_PAIRS // max(len(entries), 1), 1), len(entries) // 2)
    ring = [np.stack([entries, np.roll(entries, -step)], axis=1) for step in range(1, reach + 1)]
    singles = np.flatnonzero(~paired | (reach == 0)).repeat(2).reshape(-1, 2)
    pairs = np.unique(np.sort(np.concatenate([*ring, singles]), axis=1), axis=0)
    return np.column_stack([pairs, pairs[:, 0] * len(paired) + pairs[:, 1]])


def pairs_before_format_4(sizes: list[int]) -> NumpyArray:
    """For arrays of these sizes. Only those of up to 32 entries were paired."""
    arrays = [array for array in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]) if len(array) <= 32]
    small = list(itertools.chain(*arrays))
    pairs = [
        pair
        for group in ([small] if len(small) <= 32 else arrays)
        for pair in itertools.combinations(group, 2)
    ]
    pairs += [(entry, entry) for entry in sorted(set(range(sum(sizes))).difference(*pairs))]
    return np.column_stack([pairs, np.arange(len(pairs))]).astype(np.int64)
