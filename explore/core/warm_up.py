"""A bonus's first steps, in which it finds out what its observations hold."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.state import State, Stateful, restore, snapshot
from explore.core.transitions import Batch, Transitions
from explore.spaces import Codec, Image
from explore.spaces.ranges import MeasuredNumbers, Ranges

Visit = tuple[Array, NumpyArray | None]
"""The bonuses of a batch, and its earlier visits if the bonus counts."""


class BonusHooks(NamedTuple):
    """What the warm-up needs of a bonus."""

    visit: Callable[[Batch], Visit]
    save: Callable[[], State]
    load: Callable[[State], None]
    episodic: bool


class WarmUp(Stateful):
    """Measures ranges as a bonus visits steps. Whenever they move, the bonus forgets and is shown the steps again."""

    def __init__(self, observations: Codec, actions: Codec, *, frames: bool) -> None:
        self._observations, self._actions = observations, actions
        leaves = self._leaves = [*observations.leaves, *actions.leaves]
        row_bytes = 2 * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
        self.ranges = Ranges([leaf for leaf in leaves if isinstance(leaf, MeasuredNumbers)], row_bytes)
        self._stacks = [image for image in observations.images if frames and image.is_stack is None]
        self._kept: list[dict[str, Any]] = []
        self._watched: list[list[torch.Tensor]] = []
        self._blank: State | None = None
        """The bonus's state before the first kept row, with its arrays in NumPy: unsigned tensors do not unpickle."""

    @property
    def is_over(self) -> bool:
        """Whether no later step can change how observations are read, or has to be looked at."""
        return not (self._has_unjudged_planes or self.ranges.may_move)

    @property
    def has_ranges(self) -> bool:
        return self.ranges.settled

    @property
    def has_state(self) -> bool:
        return bool(self.ranges.leaves or self._stacks)

    @property
    def _has_unjudged_planes(self) -> bool:
        return any(image.is_stack is None for image in self._stacks)

    def watch(self, batch: Batch) -> None:
        """For tensors that bypass `visit`: note each entry's extremes on the device, while some have no scale."""
        if self.ranges.may_move:
            _, action, next_obs = batch.given
            pairs = zip(self._leaves, [*next_obs, *action], strict=True)
            rows = [
                to_tensor(array).reshape(-1, leaf.size)
                for leaf, array in pairs
                if isinstance(leaf, MeasuredNumbers)
            ]
            self._watched.append([torch.stack(each.aminmax(dim=0)) for each in rows])

    def take_scales(self) -> None:
        """An entry's largest move in the steps watched since the last call becomes its scale."""
        for leaf, extremes in zip(self.ranges.leaves, zip(*self._watched, strict=True), strict=False):
            leaf.take_scales(values := to_numpy(torch.stack(extremes)).astype(float))
            if leaf.widens:
                leaf.see(values)
        self._watched = []

    def begin(self) -> None:
        """Steps have come through `observe` or `score`. A bonus whose hooks are called directly measures nothing."""
        for leaf in self.ranges.leaves:
            leaf.measuring = True

    def visit(self, bonus: BonusHooks, batch: Batch) -> Visit:
        """What `bonus.visit` gives for the batch."""
        return (self._visit_and_judge if self._has_unjudged_planes else self._visit_and_measure)(bonus, batch)

    def _visit_and_measure(self, bonus: BonusHooks, batch: Batch) -> Visit:
        if not self.ranges.may_move:
            return bonus.visit(batch)
        values = self._measured_values(batch)
        if not self.ranges.are_unchanged_by(values):
            return self._visit_in_pieces(bonus, batch, values)
        visit = self._visit_and_keep(bonus, batch)
        self.ranges.add_quickly(values)
        return visit

    def end(self) -> None:
        self.ranges.hold()
        self._kept, self._blank = [], None

    def state_dict(self) -> State:
        return {
            "ranges": self.ranges.state_dict(),
            "kept": snapshot(self._kept),
            "blank": snapshot(self._blank),
            "stacks": [image.is_stack for image in self._stacks],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.ranges.load_state_dict(state["ranges"])
        self._kept, self._blank = restore(None, (state["kept"], state["blank"]))
        for image, is_stack in zip(self._stacks, state.get("stacks", ()), strict=True):
            image.is_stack = is_stack

    def _visit_in_pieces(self, bonus: BonusHooks, batch: Batch, values: list[NumpyArray]) -> Visit:
        if bonus.episodic and not self.ranges.rows:  # any other must give its first row what `score` would
            for leaf, part in zip(self.ranges.leaves, values, strict=True):
                leaf.start_at(part[0, 0])
        visits = []
        for rows in self.ranges.pieces(values, batch.num_envs):
            visits.append(self._visit_and_keep(bonus, batch.part(rows)))
            if self.ranges.add([part[:, rows] for part in values], batch.num_envs):
                self._show_again(bonus, batch.device)
            if self.ranges.settled:
                self._kept, self._blank = [], None
        return _joined(visits)

    def _visit_and_keep(self, bonus: BonusHooks, batch: Batch) -> Visit:
        if self.ranges.settled:
            return bonus.visit(batch)
        if self._blank is None:
            self._blank = restore(None, bonus.save())
        visit = bonus.visit(batch)
        self._kept.append(_copied_rows(batch))
        return visit

    def _measured_values(self, batch: Batch) -> list[NumpyArray]:
        obs, action, next_obs = batch.given
        fields = [*zip(obs, next_obs, strict=True), *zip(action, strict=True)]
        return [
            np.array([to_numpy(batch.select(array)) for array in arrays], float).reshape(
                -1, len(batch), leaf.size
            )
            for leaf, arrays in zip(self._leaves, fields, strict=True)
            if isinstance(leaf, MeasuredNumbers)
        ]

    def _show_again(self, bonus: BonusHooks, device: torch.device | None) -> None:
        bonus.load(snapshot(self._blank))
        for num_envs, pieces in itertools.groupby(self._kept, lambda piece: piece["num_envs"]):
            steps = self._as_steps(list(pieces), num_envs)
            bonus.visit(Batch(steps, self._observations, self._actions, device))

    def _as_steps(self, pieces: list[dict[str, Any]], num_envs: int) -> Transitions:
        env = np.concatenate([piece["env"] for piece in pieces])
        time = np.concatenate([[0], np.cumsum(np.diff(env) <= 0)])

        def spread(parts: Any) -> NumpyArray:
            rows = np.concatenate(parts)
            array = np.zeros((time[-1] + 1, num_envs, *rows.shape[1:]), rows.dtype)
            array[time, env] = rows
            return array

        def field(name: str, join: Callable[[list[NumpyArray]], Any]) -> Any:
            return join([spread(parts) for parts in zip(*(piece[name] for piece in pieces), strict=True)])

        return Transitions(
            field("obs", self._observations.join),
            field("action", self._actions.join),
            field("next_obs", self._observations.join),
            first=spread([piece["first"] for piece in pieces]),
            valid=spread([np.ones(len(env), bool)]),
        )

    def _visit_and_judge(self, bonus: BonusHooks, batch: Batch) -> Visit:
        """The first row in which an image changes shows whether its planes are a stack. Later rows are read so."""
        obs, _, next_obs = batch.given
        changes = []
        for image, *arrays in zip(self._observations.leaves, obs, next_obs, strict=True):
            if isinstance(image, Image) and image.is_stack is None:
                before, after = (batch.select(array) for array in arrays)
                rows = np.flatnonzero(to_numpy(before != after).reshape(len(batch), -1).any(1))
                changes += [
                    (int(row), image, to_numpy(before[row]), to_numpy(after[row])) for row in rows[:1]
                ]
        if not changes:
            return self._visit_and_measure(bonus, batch)
        last = min(change[0] for change in changes)
        visits = [self._visit_and_measure(bonus, batch.part(slice(0, last + 1)))]
        for row, image, old, new in changes:
            if row == last:
                image.judge_planes(old, new)
        if last + 1 < len(batch):
            visits.append(self.visit(bonus, batch.part(slice(last + 1, len(batch)))))
        return _joined(visits)


def _joined(visits: list[Visit]) -> Visit:
    bonuses = np.concatenate([to_numpy(bonuses) for bonuses, _ in visits])
    counts = [counts for _, counts in visits if counts is not None]
    return bonuses, np.concatenate(counts) if counts else None


def _copied_rows(batch: Batch) -> dict[str, Any]:
    fields = {
        name: [np.array(to_numpy(batch.select(array))) for array in arrays]
        for name, arrays in zip(("obs", "action", "next_obs"), batch.given, strict=True)
    }
    return fields | {"first": batch.first.copy(), "env": batch.env, "num_envs": batch.num_envs}
