"""Numbers whose range is measured, where the declared bounds are missing, far too wide or untrue."""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium import spaces

from explore.core.arrays import Array, Constants, NumpyArray, to_numpy
from explore.core.state import Saved, State, Stateful
from explore.kernels.vectors import LARGEST, cell_rows, scale_rows
from explore.spaces.leaves import Numbers, Path, base_8

_OVERSHOOT = 0.05  # of a range. Envs often end an episode a little past a bound
_LEAST_FILLED = 0.25  # of bounds, for them to be trusted
_LEAST_FILLED_OF_WIDE = 0.02  # before format 4, which always trusted narrow ones
_ROWS_OF_BELIEF = 256  # for which narrow bounds are used anyway, since few values fill any


class MeasuredNumbers(Numbers, Stateful):
    """Scales each entry by its bounds where they can be trusted, and otherwise by the values seen.

    A measured entry therefore reads the same whatever its offset and scale. Nothing is clipped: outside
    its range a value grows as a logarithm. `Ranges` decides when the ranges move.

    Args:
        linear: features are linear up to this many half-ranges from the centre.
    """

    stateful: ClassVar[Saved] = {"seen": "seen", "range": "range", "believed": "trusted"}
    seen: NumpyArray
    """[2, size]: each entry's least and greatest value so far."""
    range: NumpyArray
    """[2, size]: the ends in use. NaN before an entry's first value."""
    trusted: NumpyArray
    """[size]: whether those are its bounds."""

    def __init__(self, path: Path, space: spaces.Box, linear: float, doubts_narrow_bounds: bool) -> None:
        super().__init__(path, space)
        self._linear, self.doubts = linear, doubts_narrow_bounds
        self.widens = doubts_narrow_bounds and 1 < linear < math.inf
        """Whether the range grows after the warm-up. A model can follow that, and a count cannot."""
        self._bounds = np.stack([self.low, self.high]).astype(float).clip(-1e300, 1e300)
        self._allowed = self._bounds + [[-_OVERSHOOT], [_OVERSHOOT]] * np.ptp(self._bounds, axis=0)
        self.measuring = False
        """Until this is set or a value is seen, an entry without bounds passes as it is."""
        self._forget()

    @property
    def has_still_entries(self) -> bool:
        """Whether some measured entry has had only one value, and so has no scale yet."""
        return len(self._still) > 0

    def outside(self, values: NumpyArray) -> NumpyArray:
        """[..., size]: which values their bounds rule out."""
        return np.asarray((values < self._allowed[0]) | (values > self._allowed[1]))

    def is_unchanged_by(self, values: NumpyArray) -> bool:
        """Whether no entry of [fields, B, size] leaves its bounds, or moves, for the first time."""
        return not np.count_nonzero((values < self._quiet[0]) | (values > self._quiet[1]))

    def untrusted(self, values: NumpyArray) -> NumpyArray:
        """[size]: the entries that are measured, or that `values` will cause to be."""
        return np.asarray(self.doubts | ~self.trusted | ~self.bounded | self.outside(values).any(axis=(0, 1)))

    def first_outside(self, values: NumpyArray) -> NumpyArray:
        """The rows in which an entry first leaves its bounds."""
        return _first_rows(self.outside(values) & ~self._left_bounds())

    def first_moves(self, values: NumpyArray, among: NumpyArray | None = None) -> NumpyArray:
        """The rows in which an entry first has a second value. By default, of the measured entries."""
        entries = self._still if among is None else np.flatnonzero(among & (self.seen[0] >= self.seen[1]))
        origin = np.where(np.isfinite(self.seen[0, entries]), self.seen[0, entries], values[0, 0, entries])
        return _first_rows(values[:, :, entries] != origin)

    def see(self, values: NumpyArray) -> None:
        np.minimum(self.seen[0], values.min(axis=(0, 1)), out=self.seen[0])
        np.maximum(self.seen[1], values.max(axis=(0, 1)), out=self.seen[1])

    def start_at(self, first: NumpyArray) -> None:
        """Take [size] as the origin ahead of the first row, whose two states would otherwise read alike."""
        self._use(np.where(self.trusted, self.range, first), self.trusted)

    def revise(self, rows: int) -> bool:
        """Move the ranges to what has been seen in this many rows. Returns whether any moved."""
        least = _LEAST_FILLED if self.doubts else _LEAST_FILLED_OF_WIDE
        filled = np.ptp(self.seen, axis=0) >= least * np.ptp(self._bounds, axis=0)
        believed = self.bounded & (rows < _ROWS_OF_BELIEF or not self.doubts)
        trusted = ~self._left_bounds() & (believed | filled)
        before = self.range
        self._use(np.where(trusted, self._bounds, self.seen), trusted)
        return not np.array_equal(before, self.range)

    def widen(self) -> None:
        """An entry that has been past its linear part gets all that it has been as its range."""
        if (
            self.widens
            and (
                far := (abs(self.seen - self.range.mean(axis=0)) > self._linear * self._span / 2).any(axis=0)
            ).any()
        ):
            self._use(np.where(far, self.seen, self.range), self.trusted & ~far)

    def extend(self, ends: NumpyArray) -> None:
        """Move the ends marked in [2, size] out by the length of their range."""
        self._use(self.range + ends * self._span * [[-1], [1]], self.trusted & ~ends.any(axis=0))

    def take_scales(self, values: NumpyArray) -> None:
        """An entry's first move becomes its scale. Its earlier values still read as 0, so no count is upset."""
        moves = np.abs(values[:, :, self._still] - self.range[0, self._still]).max(axis=(0, 1))
        if moves.any():
            ranges = self.range.copy()
            ranges[:, self._still] += [-moves, moves]
            self._use(ranges, self.trusted)

    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        if self._as_declared or (self._blank and not self.measuring):
            return super().features(tensor, centred)
        if tensor.is_cpu:  # where NumPy's calls cost a fraction of torch's
            return torch.from_numpy(self.array_features(tensor.numpy(), centred))
        rows = tensor.reshape(len(tensor), self.size).double()
        scaling = self._uploaded[centred].on(tensor.device)
        return cast(torch.Tensor, self._scaled(torch, rows, *scaling).float())

    def array_features(self, array: NumpyArray, centred: bool) -> NumpyArray:
        if self._as_declared or (self._blank and not self.measuring):
            return super().array_features(array, centred)
        values = array.reshape(len(array), self.size)
        if self._blank or self.has_still_entries or values.dtype == np.float16:
            return np.asarray(self._scaled(np, values, *self._scaling[centred]), np.float32)
        scale_rows(values, self._scaling[centred], self._linear, scaled := np.empty(values.shape, np.float32))
        return scaled

    def cells(self, values: NumpyArray, bins: int) -> NumpyArray:
        """Which of `bins` equal parts of its range each value is in. Ever wider cells go on past both ends."""
        if self._blank and not self.measuring:
            return super().cells(values, bins)
        cells = np.empty(values.shape, np.int32)
        cell_rows(values.astype(float), self.range[0], self._span, bins, _OVERSHOOT, cells)
        return cells

    def tensor_cells(self, values: torch.Tensor, bins: int) -> torch.Tensor:
        """`cells`, on the device, once there are ranges."""
        low, span = self._cells.on(values.device)
        moves = values.double() - low
        share = torch.where(span > 0, moves / span, (moves.sign() + 1) / 2)
        distance = 2 * share - 1
        beyond = (bins / 2 * (1 + distance.sign() * (1 + distance.abs().log()))).floor()
        inside = (share * bins).clamp(0, bins - 1)
        return torch.where((share - 0.5).abs() > 0.5 + _OVERSHOOT, beyond, inside).long().int()

    def digits(self, array: Array) -> NumpyArray:
        """Floats get a third digit, for what lies outside a measured range."""
        if self.dtype.kind != "f":
            return super().digits(array)
        cells = self.cells(to_numpy(array).reshape(len(array), self.size), 64)
        if (
            self.doubts
        ):  # it comes last, so that within the range the others have the contexts that they would alone
            return np.concatenate([base_8(cells, 2), cells >> 6 & 7], axis=1)
        places = 2 if self.bounded.all() else 3
        levels = cells + (8**places - 64) // 2
        # Cells past the last level fold back, so that they still differ from their neighbours.
        folded = levels % (2 * 8**places)
        return base_8(np.minimum(folded, 2 * 8**places - 1 - folded), places)

    def state_dict(self) -> State:
        """Empty before the first value, since NaN in a saved state is a sign of damage."""
        return super().state_dict() if np.isfinite(self.seen).all() else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._forget()
        if state:
            super().load_state_dict(state)
            self._use(self.range, self.trusted)

    def _scaled(self, library: ModuleType, values: Any, origin: Any, scale: Any) -> Any:
        moves = values - origin
        if self._blank or self.has_still_entries:  # with no scale, only the direction of a move is known
            moves = library.where(scale > 0, moves, library.sign(library.nan_to_num(moves, nan=1.0)))
            scale = library.where(scale > 0, scale, 1.0)
        scaled = (moves / scale).clip(-LARGEST, LARGEST)
        if self._linear == math.inf:
            return scaled
        excess = (abs(scaled) / self._linear).clip(min=1)
        return scaled / excess * (1 + library.log(excess))

    def _forget(self) -> None:
        self.seen = np.repeat([[math.inf], [-math.inf]], self.size, axis=1)
        self._use(np.where(self.bounded, self._bounds, math.nan), self.bounded.copy())

    def _use(self, ranges: NumpyArray, trusted: NumpyArray) -> None:
        self.range, self.trusted = ranges, trusted
        span = ranges[1] - ranges[0]
        self._span = np.where(trusted & (span == 0), 1.0, span)
        self._cells = Constants(ranges[0], self._span)
        self._still = np.flatnonzero(self._span == 0)
        self._blank = bool(np.isnan(span).any())
        watched = np.where(self._left_bounds(), [[-math.inf], [math.inf]], self._allowed)
        self._quiet = tuple(np.where(self._span == 0, ranges, watched))
        self._as_declared = bool((trusted & self.bounded).all())
        centred = np.stack([ranges.mean(axis=0), self._span / 2])
        usual = np.where(trusted & (ranges[0] == 0), [ranges[0], self._span], centred)
        self._scaling, self._uploaded = (usual, centred), (Constants(*usual), Constants(*centred))

    def _left_bounds(self) -> NumpyArray:
        return np.asarray((self.seen[0] < self._allowed[0]) | (self.seen[1] > self._allowed[1]))


def may_need_measuring(leaf: Numbers, doubts_narrow_bounds: bool) -> bool:
    """False for flags, and without doubts for all narrow bounds that the dtype itself enforces."""
    least, greatest = leaf.dtype_range
    enforced = leaf.bounded.all() and (leaf.low <= least).all() and (leaf.high >= greatest).all()
    return not enforced or (doubts_narrow_bounds and leaf.dtype.kind != "b")


def _first_rows(events: NumpyArray) -> NumpyArray:
    """Of [fields, B, entries], the row of each entry's first event."""
    rows = events.any(axis=0)
    return np.asarray(rows.argmax(axis=0)[rows.any(axis=0)])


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
        self.leaves = list(leaves)
        self.rows = 0
        self.settled = not leaves
        self._most_rows = min(_MOST_ROWS, max(_MOST_BYTES // row_bytes, 2))

    @property
    def may_move(self) -> bool:
        return not self.settled or any(leaf.has_still_entries or leaf.widens for leaf in self.leaves)

    def are_unchanged_by(self, values: Sequence[NumpyArray]) -> bool:
        """Whether the rows move no range and pass no milestone, as most do. `add_quickly` takes those quickly."""
        due = (self.rows + values[0].shape[1]).bit_length() > self.rows.bit_length()
        return (self.settled or not due) and all(map(MeasuredNumbers.is_unchanged_by, self.leaves, values))

    def add_quickly(self, values: Sequence[NumpyArray]) -> None:
        self.rows += values[0].shape[1] * (not self.settled)
        for leaf, part in zip(self.leaves, values, strict=True):
            if leaf.widens or not self.settled:
                leaf.see(part)

    def pieces(self, values: Sequence[NumpyArray], num_envs: int) -> list[slice]:
        """The rows, cut after each one that may move a range. Give each piece to `add` in turn."""
        rows, room = values[0].shape[1], self._room(num_envs)
        last_rows = [np.array([rows - 1])]
        for leaf, part in zip(self.leaves, values, strict=True):
            untrusted = leaf.untrusted(part[:, :room]) if room else None
            if untrusted is None or untrusted.any():
                last_rows.append(leaf.first_moves(part, untrusted))
            if untrusted is not None and untrusted.any():
                doublings = 2 ** np.arange((self.rows + room).bit_length()) - self.rows - 1
                last_rows += [leaf.first_outside(part[:, :room]), doublings[doublings >= 0]]
        ends = [int(row) + 1 for row in np.unique(np.concatenate(last_rows)) if row < rows]
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def add(self, values: Sequence[NumpyArray], num_envs: int) -> bool:
        """Take in one piece. Returns whether earlier rows would now be read differently."""
        pairs = list(zip(self.leaves, values, strict=True))
        room = self._room(num_envs)
        moved = []
        if room:
            untrue = any(len(leaf.first_outside(part[:, :room])) for leaf, part in pairs)
            for leaf, part in pairs:
                leaf.see(part[:, :room])
            self.rows = self.rows + min(values[0].shape[1], room)
            if untrue or self.rows.bit_count() == 1:
                moved = [leaf.revise(self.rows) for leaf in self.leaves]
        self.settled = not self._room(num_envs)
        for leaf, part in pairs:
            if leaf.widens:
                leaf.see(part)
            if leaf.has_still_entries:
                leaf.take_scales(part[:, -1:])
        return any(moved)

    def hold(self) -> None:
        """A model is about to be fitted: end the warm-up, or widen the ranges that have been outgrown."""
        for leaf in self.leaves if self.rows else ():
            leaf.widen()
        self.settled = self.settled or self.rows > 0

    def _room(self, num_envs: int) -> int:
        """The rows left in the warm-up. Many envs need more, since their first steps all look alike."""
        rows = min(max(_FEWEST_ROWS, _STEPS * num_envs), self._most_rows)
        return 0 if self.settled else max(2 ** (rows.bit_length() - 1) - self.rows, 0)
