"""The steps that PPO collects between updates: kept, shown to the bonus, and dealt into minibatches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, to_tensor
from explore.core.transitions import Transitions
from explore.networks.training import split_evenly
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
    """

    def __init__(self, observe: Callable[..., NumpyArray], observations: Codec, length: int) -> None:
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in observations.leaves)
        self.bytes_per_row = 2 * min(size, _ATARI_STACK)
        self._observe = observe
        self._length = max(1, length * min(size, _ATARI_STACK) // size)
        self._held = Rollout(self._length)
        self._rewards: list[NumpyArray] = []

    def add(self, step: Transitions) -> None:
        if self._held.steps == self._length:
            self._observe_held(update=False)
            self._held.clear()
        self._held.add(steps=map_tree(lambda rows: rows[0], vars(step)))

    def rewards(self) -> NumpyArray:
        """[T, N], for every step since `clear`. Call it once."""
        self._observe_held(update=True)
        return np.concatenate(self._rewards)

    def _observe_held(self, update: bool) -> None:
        self._rewards.append(self._observe(Transitions(**self._held["steps"]), update=update))

    def clear(self) -> None:
        self._held.clear()
        self._rewards = []


class Targets(NamedTuple):
    """What the loss needs of each row."""

    log_prob: torch.Tensor
    """Of the action, under the policy that took it."""
    action: torch.Tensor
    advantage: torch.Tensor
    value: torch.Tensor
    """[B, 2]: the extrinsic and the intrinsic return."""
    penalties: torch.Tensor | None = None
    """Added to the logits, to rule out masked actions."""


class Minibatch(NamedTuple):
    """This rank's part of one."""

    packed: list[torch.Tensor]
    """The observations to run the network on. Sequences are ordered by step, then by sequence."""
    state: RecurrentState | None
    learned: torch.Tensor | None
    """The places in `packed` that count in the loss, if not all do."""
    targets: Targets
    """At the rows that count."""
    share: float
    """Of all ranks' rows that count."""


def sequences(valid: NumpyArray, length: int) -> NumpyArray:
    """The flat rows of a [T, N] rollout as [sequences, length], each from one env. −1 pads the last ones."""
    rows = np.arange(valid.size).reshape(valid.shape)
    rows = np.pad(rows, [(0, -len(valid) % length), (0, 0)], constant_values=-1)
    units: NumpyArray = rows.reshape(-1, length, valid.shape[1]).swapaxes(1, 2).reshape(-1, length)
    return np.asarray(units[np.append(valid, False)[units].any(axis=1)])


def minibatches(
    rollout: Rollout,
    valid: NumpyArray,
    targets: Targets,
    settings: PPOSettings,
    batch_size: int,
    ranks: Ranks,
    rng: np.random.Generator,
) -> Iterator[Minibatch]:
    """Every minibatch of the `valid` rows. A recurrent network's are whole sequences, with the state before each."""
    device = targets.action.device
    counts = np.append(valid, False)  # so that the padding, −1, does not count
    length = min(settings.sequence_steps, rollout.steps) if settings.recurrent else 1
    units = sequences(valid, length)
    packed = [to_tensor(column, device).flatten(0, 1) for column in rollout["packed"]]
    if settings.recurrent:
        memory, first = (to_tensor(rollout[name], device).flatten(0, 1) for name in RecurrentState._fields)
    for _ in range(settings.epochs):
        parts = split_evenly(rng.permutation(units), max(batch_size // length, 1))
        own = [part[ranks.rank :: ranks.size].T.ravel() for part in parts]
        learned = [np.flatnonzero(counts[rows]) for rows in own]
        sizes = [len(places) for places in learned]
        # Indices reach the device once for the whole pass.
        every = np.concatenate(own)
        rows = to_tensor(every[counts[every]], device)
        columns = [column.index_select(0, rows).split(sizes) for column in targets if column is not None]
        places: Sequence[torch.Tensor | None] = [None] * len(parts)
        if len(rows) < len(every):
            rows = to_tensor(every % valid.size, device)
            places = to_tensor(np.concatenate(learned), device).split(sizes)
        for index, seen in enumerate(rows.split([len(each) for each in own])):
            steps = seen.view(length, -1)
            yield Minibatch(
                packed=[column.index_select(0, seen) for column in packed],  # gathered late, to stay in cache
                state=RecurrentState(memory[steps[0]], first[steps]) if settings.recurrent else None,
                learned=places[index],
                targets=Targets(*(column[index] for column in columns)),
                share=sizes[index] / counts[parts[index]].sum(),
            )
