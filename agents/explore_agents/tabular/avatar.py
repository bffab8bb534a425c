"""Cells from pixels: where the thing is that the actions move, with nothing known about the game."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import InputError
from explore.core.options import Count, Share, Whole
from explore.core.state import Stateful, restore
from explore.kernels.compiler import kernel
from explore.spaces import Codec
from explore_agents.core.settings import Settings

_SHADES, _NOWHERE = 256, -1
_SCENE_SAMPLES = 20  # pixels each way
_SIGNIFICANT = 6.0  # standard deviations of a G-test with no effect
_FAST = 2  # cells a step. With direction alone, a fatal fall looks like the end of a jump
_SCENERY = 0.05  # a pixel that had its shade for all but this share of the warm-up is no avatar


class AvatarSettings(Settings):
    """docs/tabular.md describes them."""

    cell: Annotated[Count, Field(le=4096)] = 4
    size: Annotated[Count, Field(le=4096)] = 28
    sight: Annotated[Whole, Field(le=4096)] = 28
    scene_change: Share = 0.1
    warm_up: Annotated[Count, Field(ge=50, le=1_000_000)] = 1000


class Avatar(Stateful):
    """Finds the shades whose movement depends on the action, and from then on follows them.

    A cell is the scene, the avatar's place, its velocity, and the nearest other thing that moves.
    """

    stateful = ("slots", "rarity", "masses", "scenes")

    def __init__(self, codec: Codec, settings: AvatarSettings) -> None:
        if len(codec.leaves) > 1 or not codec.images:
            raise InputError(
                f"Avatar cells take one image, not {codec.space}. Choose an entry of a Dict with keys=, "
                "or name a Box's axes with layout=."
            )
        self._codec, self._image, self.settings = codec, codec.images[0], settings
        self._image.guessed = False  # it tells shades apart exactly, so dark ones need no spreading
        self.slots = np.full(_SHADES, _NOWHERE)
        """Each of the avatar's shades has a row of `rarity` and an entry of `masses`."""
        self.rarity = np.zeros((0, self._image.height, self._image.width), np.float32)
        """How seldom each pixel had that shade in the warm-up."""
        self.masses = np.zeros(0)
        """How much of that shade the avatar usually shows."""
        self.scenes = self._sampled(np.zeros(self.rarity.shape, np.uint8))
        self._watched: list[tuple[NumpyArray, int, NumpyArray]] = []

    @property
    def found(self) -> bool:
        return len(self.masses) > 0

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if (size := restore(None, state["rarity"]).shape[1:]) != self.rarity.shape[1:]:
            raise InputError(f"The saved avatar was found on screens of {size}, not {self.rarity.shape[1:]}.")
        super().load_state_dict(state)
        self._watched = []

    def frames(self, obs: Tree) -> NumpyArray:
        """A batch as grey [B, stack, H, W]."""
        image, array = self._image, np.ascontiguousarray(to_numpy(self._codec.split(obs)[0]))
        planes = image.frames(torch.from_numpy(array), max(image.height, image.width), newest=False).numpy()
        planes = planes.reshape(-1, image.stack, image.colours, image.height, image.width)
        if image.colours == 1:
            return np.ascontiguousarray(planes[:, :, 0])
        # Unequal weights, so that pure red and pure green stay apart.
        return np.asarray(np.average(planes, 2, np.arange(image.colours) + 2) + 0.5, np.uint8)

    def watch(self, before: NumpyArray, action: int, after: NumpyArray) -> None:
        """Note the frames around one random move. After enough of them, the avatar is `found`."""
        self._watched.append((before.copy(), action, after.copy()))
        if len(self._watched) >= self.settings.warm_up:
            self._find(*map(np.array, zip(*self._watched, strict=True)))
            self._watched = []

    def keys(self, obs: Tree, *, add: bool) -> NumpyArray:
        """A batch as uint8 [B, n]. Without `add`, a new scene is not remembered."""
        return np.array([self._cell(stack, add) for stack in self.frames(obs)], np.int32).view(np.uint8)

    def locate(self, frame: NumpyArray) -> tuple[float, float]:
        """The avatar's row and column; both −1 if it is not to be seen."""
        return _locate(frame, self.slots, self.rarity, self.masses, self.settings.size)[:2]

    def _cell(self, stack: NumpyArray, add: bool) -> tuple[int, ...]:
        settings, scene = self.settings, self._scene(stack[-1], add)
        row, column = self.locate(stack[-1])
        if row == _NOWHERE:
            return scene, _NOWHERE, _NOWHERE, 0, 0, _NOWHERE
        last_row, last_column = self.locate(stack[-2]) if len(stack) > 1 else (row, column)
        moved = (row - last_row, column - last_column)
        velocity = (int(np.sign(by)) * min(int(abs(by) / settings.cell + 0.5), _FAST) for by in moved)
        mover = _nearest_mover(stack, self.slots, int(row), int(column), settings.size // 3, settings.sight)
        mover = _NOWHERE if mover == _NOWHERE else mover // (2 * settings.cell)
        return scene, int(row // settings.cell), int(column // settings.cell), *velocity, mover

    def _scene(self, frame: NumpyArray, add: bool) -> int:
        """The first scene that is like this frame. Later ones therefore never take frames from it."""
        sample = self._sampled(frame[None])
        alike = np.count_nonzero(self.scenes != sample, axis=1) <= self.settings.scene_change * sample.size
        if alike.any():
            return int(alike.argmax())
        if add:
            self.scenes = np.concatenate([self.scenes, sample])
        return len(alike)

    @staticmethod
    def _sampled(frames: NumpyArray) -> NumpyArray:
        down, across = (max(1, side // _SCENE_SAMPLES) for side in frames.shape[1:])
        picked = frames[:, down // 2 :: down, across // 2 :: across]
        return picked.reshape(len(frames), picked.shape[1] * picked.shape[2])

    def _find(self, before: NumpyArray, actions: NumpyArray, after: NumpyArray) -> None:
        shown = np.mean([np.bincount(frame.ravel(), minlength=_SHADES) > 0 for frame in after], axis=0)
        shades = np.flatnonzero(shown >= 0.5)
        rarity = np.array([(after != shade).mean(axis=0) for shade in shades], np.float32)
        evidence, masses = np.zeros((2, len(shades)))
        for index, shade in enumerate(shades.tolist()):
            starts, ends = (self._track(frames, shade, rarity[index]) for frames in (before, after))
            seen = (starts[:, 0] != _NOWHERE) & (ends[:, 0] != _NOWHERE)
            directions = np.sign(np.trunc(ends - starts)[seen, :2]) @ [3, 1]
            if seen.any():
                evidence[index] = dependence(actions[seen], directions)
                masses[index] = np.median(ends[seen, 2])
        if evidence.max(initial=0) < _SIGNIFICANT:
            raise InputError(
                f"Nothing on the screen followed {len(actions):,} random actions, so there is no avatar. It needs "
                "flat colours at their full size (on Atari, observe: screens), and may need a longer warm_up."
            )
        chosen = evidence >= evidence.max() / 2
        self.slots[shades[chosen]] = range(chosen.sum())
        self.rarity, self.masses = rarity[chosen], masses[chosen]

    def _track(self, frames: NumpyArray, shade: int, rarity: NumpyArray) -> NumpyArray:
        """[frames, 3]: the row, column and mass of the heaviest patch of one shade."""
        slots = np.where(np.arange(_SHADES) == shade, 0, _NOWHERE)
        unreachable = np.array([float(rarity.size)])
        found = [_locate(frame, slots, rarity[None], unreachable, self.settings.size) for frame in frames]
        return np.asarray(np.array(found) * [1, 1, rarity.size])


def dependence(first: NumpyArray, second: NumpyArray) -> float:
    """The G statistic of two lists of labels, in standard deviations above what independent ones give."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    expected = np.outer(table.sum(1), table.sum(0)) / len(rows)
    freedom = rows.max() * columns.max()
    statistic = 2 * (table * np.log(np.where(table > 0, table / expected, 1))).sum()
    return float((statistic - freedom) / np.sqrt(2 * max(freedom, 1)))


@kernel
def _locate(
    frame: NumpyArray, slots: NumpyArray, rarity: NumpyArray, masses: NumpyArray, size: int
) -> tuple[float, float, float]:
    """The centre of the avatar's shades in the square whose masses of them are most like `masses`, and the likeness."""
    height, width = frame.shape
    block = max(1, size // 7)
    span = size // block
    blocks = np.zeros((len(masses), -(-height // block), -(-width // block)))
    for row in range(height):
        for column in range(width):
            slot = slots[frame[row, column]]
            if slot != _NOWHERE and rarity[slot, row, column] > _SCENERY:
                blocks[slot, row // block, column // block] += rarity[slot, row, column]
    best, top, left = 0.0, 0, 0
    for y, x in np.argwhere(blocks.sum(axis=0) > 0):
        above, beside, likeness = max(y - span // 2, 0), max(x - span // 2, 0), 0.0
        for slot, usual in enumerate(masses):
            mass = blocks[slot, above : above + span, beside : beside + span].sum()
            likeness += min(mass, usual) / max(mass, usual)
        if likeness > best:
            best, top, left = likeness, above * block, beside * block
    rows = columns = pixels = 0
    for row in range(top, min(top + span * block, height)):
        for column in range(left, min(left + span * block, width)):
            slot = slots[frame[row, column]]
            if slot != _NOWHERE and rarity[slot, row, column] > _SCENERY:
                rows, columns, pixels = rows + row, columns + column, pixels + 1
    return (rows / pixels, columns / pixels, best) if pixels else (float(_NOWHERE), float(_NOWHERE), 0.0)


@kernel
def _nearest_mover(stack: NumpyArray, slots: NumpyArray, row: int, column: int, band: int, sight: int) -> int:
    """The nearest pixel beside the avatar that another thing has changed: its column, from `sight` to the left."""
    nearest, found = np.inf, _NOWHERE
    for y in range(max(row - band, 0), min(row + band + 1, stack.shape[1])):
        for x in range(max(column - sight, 0), min(column + sight, stack.shape[2])):
            old, new, distance = stack[0, y, x], stack[-1, y, x], (y - row) ** 2 + (x - column) ** 2
            if old != new and slots[old] == slots[new] == _NOWHERE and distance < nearest:
                nearest, found = distance, x - column + sight
    return found
