"""When the ranges of `MeasuredNumbers` move."""

from collections.abc import Sequence

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.spaces.measured import MeasuredNumbers

_FEWEST_ROWS, _MOST_ROWS, _STEPS = 1024, 16_384, 64
_MOST_BYTES = 64 << 20


class Ranges(Stateful):
    """Measures the first rows, the warm-up, and then holds the ranges still so that counts keep their meaning.

    In the warm-up they are revised whenever the rows have doubled or a bound proves untrue. A change always
    follows one certain row, so it does not matter how rows are batched.

    Methods take one array per leaf, [fields, B, size]: the fields of a row are its obs and next_obs, say.

    Args:
        row_bytes: what the caller keeps of each row during the warm-up.
    """

    stateful = ("leaves", "rows", "settled")

    def __init__(self, leaves: Sequence[MeasuredNumbers], row_bytes: int = 1) -> None:
        self.leaves, self.rows, self.settled = list(leaves), 0, not leaves
        self._most_rows = min(_MOST_ROWS, max(_MOST_BYTES // row_bytes, 2))

    @property
    def may_move(self) -> bool:
        return not self.settled or any(leaf.has_still_entries for leaf in self.leaves)

    def are_uneventful(self, values: Sequence[NumpyArray], num_envs: int) -> bool:
        """Whether the rows move no range and pass no milestone, as most do. `add_uneventful` takes those quickly."""
        rows = self.rows + values[0].shape[1]
        due = rows.bit_length() > self.rows.bit_length() or self.rows < _STEPS * num_envs <= rows
        return (self.settled or not due) and all(map(MeasuredNumbers.is_uneventful, self.leaves, values))

    def add_uneventful(self, values: Sequence[NumpyArray]) -> None:
        if not self.settled:
            self.rows += values[0].shape[1]
            for leaf, part in zip(self.leaves, values, strict=True):
                leaf.see(part)

    def pieces(self, values: Sequence[NumpyArray], num_envs: int) -> list[slice]:
        """The rows, cut after each one that may move a range. Give each piece to `add` in turn."""
        rows, room = values[0].shape[1], self._room(num_envs)
        last_rows = [np.array([rows - 1])]
        for leaf, part in zip(self.leaves, values, strict=True):
            doubted = leaf.doubted(part[:, :room]) if room else None
            if doubted is None or doubted.any():
                last_rows.append(leaf.first_moves(part, doubted))
            if doubted is not None and doubted.any():
                doublings = 2 ** np.arange((self.rows + room).bit_length()) - self.rows - 1
                last_rows += [leaf.first_outside(part[:, :room]), doublings[doublings >= 0]]
        ends = [int(row) + 1 for row in np.unique(np.concatenate(last_rows)) if row < rows]
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def add(self, values: Sequence[NumpyArray], num_envs: int) -> bool:
        """Take in one piece. Returns whether earlier rows would now be read differently."""
        pairs, room, moved = list(zip(self.leaves, values, strict=True)), self._room(num_envs), []
        if room:
            untrue = any(len(leaf.first_outside(part[:, :room])) for leaf, part in pairs)
            for leaf, part in pairs:
                leaf.see(part[:, :room])
            before, self.rows = self.rows, self.rows + min(values[0].shape[1], room)
            if untrue or self.rows.bit_count() == 1:
                moved = [leaf.revise() for leaf in self.leaves]
            if before < _STEPS * num_envs <= self.rows:
                for leaf in self.leaves:
                    leaf.warn_if_unfilled()
        self.settled = not self._room(num_envs)
        for leaf, part in pairs:
            if leaf.has_still_entries:
                leaf.take_units(part[:, -1:])
        return any(moved)

    def _room(self, num_envs: int) -> int:
        """The rows left in the warm-up. Many envs need more, since their first steps all look alike."""
        rows = min(max(_FEWEST_ROWS, _STEPS * num_envs), self._most_rows)
        return 0 if self.settled else max(2 ** (rows.bit_length() - 1) - self.rows, 0)
