"""A bonus's first steps, in which it finds out what its observations hold."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.errors import ReadingWarning
from explore.core.state import State, Stateful, restore, snapshot
from explore.core.transitions import Batch, Transitions
from explore.spaces import Codec, Image
from explore.spaces.features import GREY_PER_LEVEL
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
        self._image_checks = {
            index: ImageChecks(leaf)
            for index, leaf in enumerate(observations.leaves)
            if frames and isinstance(leaf, Image)
        }
        self._kept: list[dict[str, Any]] = []
        self._watched: list[list[torch.Tensor]] = []
        self._blank: State | None = None
        """The bonus's state before the first kept row, with its arrays in NumPy: unsigned tensors do not unpickle."""

    @property
    def is_over(self) -> bool:
        """Whether no later step can change how observations are read, or has to be looked at."""
        return not (self._image_checks or self.ranges.may_move)

    @property
    def has_ranges(self) -> bool:
        return self.ranges.settled and not self._image_checks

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
            leaf.take_scales(to_numpy(torch.stack(extremes)).astype(float))
        self._watched = []

    def begin(self) -> None:
        """Steps have come through `observe` or `score`. A bonus whose hooks are called directly measures nothing."""
        for leaf in self.ranges.leaves:
            leaf.measuring = True

    def visit(self, bonus: BonusHooks, batch: Batch) -> Visit:
        """What `bonus.visit` gives for the batch."""
        if self._image_checks:
            self._look_at_images(batch)
        if not self.ranges.may_move:
            return bonus.visit(batch)
        values = self._measured_values(batch)
        if not self.ranges.are_unchanged_by(values, batch.num_envs):
            return self._visit_in_pieces(bonus, batch, values)
        visit = self._visit_and_keep(bonus, batch)
        self.ranges.add_quickly(values)
        return visit

    def end(self) -> None:
        """Hold the ranges still from now on."""
        self.ranges.settled = self.ranges.settled or self.ranges.rows > 0
        self._kept, self._blank = [], None

    def state_dict(self) -> State:
        return {
            "ranges": self.ranges.state_dict(),
            "kept": snapshot(self._kept),
            "blank": snapshot(self._blank),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.ranges.load_state_dict(state["ranges"])
        self._kept, self._blank = restore(None, (state["kept"], state["blank"]))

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
                self.end()
        bonuses = np.concatenate([to_numpy(bonuses) for bonuses, _ in visits])
        counts = [counts for _, counts in visits if counts is not None]
        return bonuses, np.concatenate(counts) if counts else None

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

    def _look_at_images(self, batch: Batch) -> None:
        obs, _, next_obs = batch.given
        for index, checks in self._image_checks.items():
            rows = batch.time[: checks.rows_wanted], batch.env[: checks.rows_wanted]
            checks.look(*(_first_rows(field[index], *rows) for field in (obs, next_obs)))
        self._image_checks = {
            index: checks for index, checks in self._image_checks.items() if checks.rows_wanted
        }


def _first_rows(array: Array, time: NumpyArray, env: NumpyArray) -> NumpyArray:
    return np.asarray(to_numpy(array[: time[-1] + 1, : env.max() + 1])[time, env])


def _copied_rows(batch: Batch) -> dict[str, Any]:
    fields = {
        name: [np.array(to_numpy(batch.select(array))) for array in arrays]
        for name, arrays in zip(("obs", "action", "next_obs"), batch.given, strict=True)
    }
    return fields | {"first": batch.first.copy(), "env": batch.env, "num_envs": batch.num_envs}


_ROWS_JUDGED, _MOST_ROWS = 8, 256


class ImageChecks:
    """Looks at an image's first frames, and says which reading was taken if they speak against it."""

    def __init__(self, image: Image) -> None:
        self._image, self._rows, self._dark_rows = image, 0, 0
        self._open: list[Callable[[NumpyArray, NumpyArray], bool]] = [self._judge_brightness]
        if image.guessed and image.stack > 1:
            self._open.append(self._judge_stack)

    @property
    def rows_wanted(self) -> int:
        return min(_MOST_ROWS - self._rows, _ROWS_JUDGED) if self._open else 0

    def look(self, obs: NumpyArray, next_obs: NumpyArray) -> None:
        self._rows += len(obs)
        self._open = [judge for judge in self._open if not judge(obs, next_obs)]

    def _judge_brightness(self, _: NumpyArray, frames: NumpyArray) -> bool:
        """Like `_judge_stack`, returns whether the question is settled."""
        image = self._image
        least = float(frames.min())
        greatest = float(frames.max())
        span = image.brightest - image.darkest
        if least < image.darkest - span / 4 or greatest > image.brightest + span / 4:
            self._warn(f"holds values from {least:g} to {greatest:g}, outside its bounds. Correct them")
            return True
        if greatest - image.darkest >= span * GREY_PER_LEVEL / 256:
            return True
        self._dark_rows += len(frames) * (greatest > image.darkest)
        if self._dark_rows >= _ROWS_JUDGED:
            advice = "Correct its bounds" if image.dtype.kind == "f" else "For categories, set layout='codes'"
            self._warn(f"is nearly black for its bounds, with no value above {greatest:g}. {advice}")
        return self._dark_rows >= _ROWS_JUDGED

    def _judge_stack(self, obs: NumpyArray, next_obs: NumpyArray) -> bool:
        image = self._image
        before, after = (np.moveaxis(each, 1 + image.axes.index("S"), 1) for each in (obs, next_obs))
        changed = (before != after).reshape(len(obs), -1).any(axis=1)
        planes = before.shape[1] // image.stack
        if changed.any() and not any(
            np.array_equal(old[shift:], new[:-shift])
            for old, new in zip(before[changed], after[changed], strict=True)
            for shift in range(planes, len(old), planes)  # a held action moves it on by several frames
        ):
            as_planes = f", or to {image.axes.replace('S', 'C')!r} for channels" * (len(image.axes) == 3)
            self._warn(
                "does not move on as a stack of frames does, and most bonuses see only a stack's last frame. "
                f"Set layout to {image.layout!r} if it is one{as_planes}"
            )
        return bool(changed.any())

    def _warn(self, finding: str) -> None:
        image = self._image
        message = (
            f"obs{image.label}, {image.space}, is read as an image with axes {image.layout}. It {finding}."
        )
        warnings.warn(message, ReadingWarning, stacklevel=1)
