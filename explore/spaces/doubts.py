"""Warnings for frames that do not hold what their space made them look like."""

import warnings
from collections.abc import Callable

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import ReadingWarning
from explore.spaces.images import Image
from explore.spaces.symbols import GREY_PER_LEVEL

_ROWS_JUDGED, _MOST_ROWS = 8, 256


class ImageDoubts:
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
        image, least, greatest = self._image, float(frames.min()), float(frames.max())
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

    def _warn(self, doubt: str) -> None:
        image = self._image
        message = (
            f"obs{image.label}, {image.space}, is read as an image with axes {image.layout}. It {doubt}."
        )
        warnings.warn(message, ReadingWarning, stacklevel=1)
