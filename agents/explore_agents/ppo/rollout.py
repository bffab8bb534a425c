"""The steps that PPO collects between updates: kept, shown to the bonus, and dealt into minibatches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, to_tensor
from explore.core.transitions import Transitions
from explore.spaces import Codec
from explore_agents.core.distributed import Ranks
from explore_agents.ppo.networks import RecurrentState
from explore_agents.ppo.settings import PPOSettings


class Rollout:
    """Named columns of up to `length` steps, [T, N, ...]. Memory is taken once and then reused."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._columns: dict[str, Tree] = {}
        self.steps = 0

    def add(self, **rows: Tree) -> None:
        """Copy in one step: for each column an array [N, ...], or a dict or tuple of them."""
        if not self._columns:
            self._columns = map_tree(self._allocate, rows)
        for name, row in rows.items():
            if isinstance(row, np.ndarray):
                self._columns[name][self.steps] = row
            else:
                map_tree(self._write, self._columns[name], row)
        self.steps += 1

    def clear(self) -> None:
        self.steps = 0

    def __getitem__(self, name: str) -> Any:
        return map_tree(lambda column: column[: self.steps], self._columns[name])

    def _allocate(self, row: Array) -> Array:
        shape = (self._length, *row.shape)
        return row.new_empty(shape) if isinstance(row, torch.Tensor) else np.empty(shape, row.dtype)

    def _write(self, column: Any, row: Array) -> None:
        column[self.steps] = row


_ATARI_STACK = 4 * 84 * 84  # bytes


class BonusSteps:
    """Holds a rollout for one call of the bonus. Observations larger than Atari's are scored in several calls.

    They then take no more memory than Atari's would. The bonus is still updated only after the last call.

    Args:
        unit: the size that beta="auto" aims at. It may jump between calls, and the last holds for all.
    """

    def __init__(
        self, score: Callable[..., NumpyArray], unit: Callable[[], float], observations: Codec, length: int
    ) -> None:
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in observations.leaves)
        self.bytes_per_row = 2 * min(size, _ATARI_STACK)
        self._score, self._length = score, max(1, length * min(size, _ATARI_STACK) // size)
        self._held = Rollout(self._length)
        self._unit = unit
        self._rewards: list[NumpyArray] = []

    def add(self, step: Transitions) -> None:
        if self._held.steps == self._length:
            self._rewards.append(self._score(Transitions(**self._held["steps"]), update=False) / self._unit())
            self._held.clear()
        self._held.add(steps=map_tree(lambda rows: rows[0], vars(step)))

    def rewards(self) -> NumpyArray:
        """[T, N], for every step since `clear`. Call it once."""
        last = self._score(Transitions(**self._held["steps"]))
        return np.concatenate([*(part * self._unit() for part in self._rewards), last])

    def clear(self) -> None:
        self._held.clear()
        self._rewards = []


class Minibatch(NamedTuple):
    """This rank's part of one."""

    seen: torch.Tensor
    """The flat rows of the rollout to run the network on. Sequences are ordered by step, then by sequence."""
    learned: torch.Tensor | None
    """The places in `seen` that count in the loss, if not all do."""
    targets: list[torch.Tensor]
    """The columns, at the rows that count."""
    share: float
    """Of all ranks' rows that count."""


def sequences(valid: NumpyArray, length: int) -> NumpyArray:
    """The flat rows of a [T, N] rollout as [sequences, length], each from one env. −1 pads the last ones."""
    rows = np.pad(
        np.arange(valid.size).reshape(valid.shape), [(0, -len(valid) % length), (0, 0)], constant_values=-1
    )
    units: NumpyArray = rows.reshape(-1, length, valid.shape[1]).swapaxes(1, 2).reshape(-1, length)
    return np.asarray(units[np.append(valid, False)[units].any(axis=1)])


def minibatches(
    units: NumpyArray, valid: NumpyArray, columns: Sequence[torch.Tensor], batch_size: int, ranks: Ranks
) -> Iterator[Minibatch]:
    """Deal out `units`, which are shuffled `sequences`. Indices reach the device once for the whole pass."""
    counts, device = np.append(valid, False), columns[0].device
    parts = np.array_split(units, -(-len(units) // max(batch_size // units.shape[1], 1)))
    seen = [part[ranks.rank :: ranks.size].T.ravel() for part in parts]
    learned = [np.flatnonzero(counts[rows]) for rows in seen]
    sizes, every = [len(places) for places in learned], np.concatenate(seen)
    rows = to_tensor(every[counts[every]], device)
    targets = zip(*(column.index_select(0, rows).split(sizes) for column in columns), strict=True)
    places: Sequence[torch.Tensor | None] = [None] * len(parts)
    if len(rows) < len(every):
        rows, places = (
            to_tensor(every % valid.size, device),
            to_tensor(np.concatenate(learned), device).split(sizes),
        )
    shares = (size / counts[part].sum() for size, part in zip(sizes, parts, strict=True))
    return map(Minibatch, rows.split([len(each) for each in seen]), places, map(list, targets), shares)


class Examples(NamedTuple):
    """A minibatch, as PPO's loss takes it."""

    packed: list[torch.Tensor]
    targets: list[torch.Tensor]
    state: RecurrentState | None
    places: torch.Tensor | None
    """As `Minibatch.learned`."""
    share: float


def epochs(
    rollout: Rollout,
    targets: Sequence[torch.Tensor],
    settings: PPOSettings,
    ranks: Ranks,
    random: np.random.Generator,
) -> Iterator[Examples]:
    """Every minibatch of an update. A recurrent network's are whole sequences, with the state before each."""
    valid, length = rollout["valid"], min(settings.sequence_steps, rollout.steps) if settings.recurrent else 1
    units = sequences(valid, length)
    names = RecurrentState._fields if settings.recurrent else ()
    packed, states = (
        [to_tensor(column, targets[0].device).flatten(0, 1) for column in columns]
        for columns in (rollout["packed"], [rollout[name] for name in names])
    )
    for _ in range(settings.epochs):
        for seen, places, own, share in minibatches(
            random.permutation(units), valid, targets, settings.batch_size, ranks
        ):
            steps = seen.view(length, -1)
            state = RecurrentState(states[0][steps[0]], states[1][steps]) if states else None
            # Frames are gathered a minibatch at a time, which keeps them in cache.
            yield Examples([column.index_select(0, seen) for column in packed], own, state, places, share)
