"""Arrays as RGB pictures, uint8 [H, W, 3]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray

_UNVISITED = (235, 235, 235)


def heat(values: NumpyArray, blank: NumpyArray | None = None) -> NumpyArray:
    """[H, W] from dark purple at 0 to yellow at the largest value. `blank` cells are pale grey."""
    from matplotlib import colormaps

    colours: NumpyArray = colormaps["viridis"](values / max(values.max(), 1e-12), bytes=True)[..., :3]
    if blank is not None:
        colours[blank] = _UNVISITED
    return colours


def enlarged(picture: NumpyArray, side: int) -> NumpyArray:
    """Scaled by a whole number to about `side` pixels, because a browser would blur it."""
    factor = max(1, side // max(picture.shape[:2]))
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)


def heat_map(values: NumpyArray, title: str, draw: Callable[[Any], None]) -> NumpyArray:
    """A figure with `heat` of the `values`, where cells of 0 are blank. `draw` is given its axes to label."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas: Any = FigureCanvasAgg(Figure((5, 5), dpi=100))
    axes = canvas.figure.add_axes((0.16, 0.12, 0.8, 0.8), title=title)
    axes.imshow(heat(values, blank=values == 0), interpolation="nearest")
    draw(axes)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def tiled(pictures: Sequence[NumpyArray], columns: int = 3) -> NumpyArray:
    """Pictures of one size, in reading order, with white between them."""
    framed = [np.pad(enlarged(each, 170), ((2, 2), (2, 2), (0, 0)), constant_values=255) for each in pictures]
    framed += [np.full_like(framed[0], 255)] * (-len(framed) % columns)
    return np.vstack([np.hstack(framed[first : first + columns]) for first in range(0, len(framed), columns)])
