"""Arrays as RGB pictures, uint8 [H, W, 3]."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from explore.core.arrays import NumpyArray

_UNVISITED = (235, 235, 235)
_MAP_SIDE = 400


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


class Axis(NamedTuple):
    name: str
    length: float
    """In the same units as the other axis."""
    ticks: Mapping[float, str]
    """Each label, by its share of the way from the left or from the top."""


def with_axes(picture: NumpyArray, x: Axis, y: Axis, title: str) -> NumpyArray:
    """A map in its true proportions. Matplotlib would take as long over it as a thousand steps of a small env."""
    width, height = (max(1, round(_MAP_SIDE * axis.length / max(x.length, y.length))) for axis in (x, y))
    left, top = 70, 45
    canvas = Image.new("RGB", (left + max(width, 220) + 25, top + height + 45), "white")
    canvas.paste(Image.fromarray(picture).resize((width, height), Image.Resampling.NEAREST), (left, top))
    draw = ImageDraw.Draw(canvas)
    text = functools.partial(draw.text, fill="black", font=ImageFont.load_default(12))
    for share, label in x.ticks.items():
        draw.line([(left + share * (width - 1), top + height + depth) for depth in (0, 4)], "black")
        text((left + share * width, top + height + 7), label, anchor="mt")
    for share, label in y.ticks.items():
        draw.line([(left - depth, top + share * (height - 1)) for depth in (1, 5)], "black")
        text((left - 8, top + share * height), label, anchor="rm")
    text((left + width / 2, top + height + 25), x.name, anchor="mt")
    text((6, top - 22), y.name)
    text((left, 5), title)
    return np.array(canvas)


def tiled(pictures: Sequence[NumpyArray], columns: int = 3) -> NumpyArray:
    """Pictures of one size, in reading order, with white between them."""
    framed = [np.pad(enlarged(each, 170), ((2, 2), (2, 2), (0, 0)), constant_values=255) for each in pictures]
    framed += [np.full_like(framed[0], 255)] * (-len(framed) % columns)
    return np.vstack([np.hstack(framed[first : first + columns]) for first in range(0, len(framed), columns)])
