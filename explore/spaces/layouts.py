"""What kind of leaf a Box is: as its `layout` says, or as its shape and bounds suggest."""

import math

import numpy as np
import torch
from gymnasium import spaces

from explore.core.errors import InputError
from explore.spaces.images import AXES, COLOUR_STACK, SMALLEST_FRAME, Image
from explore.spaces.leaves import WIDEST_VECTOR, Codes, Leaf, Numbers, Path

_SMALLEST_GRID = 3
_LARGEST_CODE_GRID = 25  # MiniGrid's largest map
_LONGEST_IMAGE = 8  # times its shorter side. A longer one is a stack of vectors, such as Atari's RAM


def box_leaf(path: Path, space: spaces.Box, layout: str, image: type[Image] = Image) -> Leaf:
    if layout == "vector":
        return Numbers(path, space)
    if layout == "codes":
        if space.dtype != np.uint8:
            raise InputError(f"layout 'codes' needs a uint8 Box, not {space}.")
        return Codes(path, space)
    axes = str(layout).upper().replace(COLOUR_STACK, "SC")
    if len(set(axes)) != len(axes) or not set("HW") <= set(axes) <= set(AXES):
        raise InputError(
            f"Unknown layout {layout!r}. Choices: vector, codes, or an order of the axes S (stack), "
            f"C (colour), H and W, such as HWC, SHW or HW{COLOUR_STACK}."
        )
    return image(path, space, str(layout).upper())


def guess_layout(space: spaces.Box, reading: int) -> str:
    """States of earlier formats mean something only when their observations are read as they were then."""
    if reading == 1:
        axes = guess_axes(space) or "vector"
        return "codes" if axes == "HWC" and is_small_grid(space, *space.shape) else axes
    is_camera = reading > 3 and space.dtype.kind == "f" and len(space.shape) > 2
    layout = guess_image(space, any_bounds=is_camera)
    if layout is None or (layout == "HW" and max(space.shape) >= _LONGEST_IMAGE * min(space.shape)):
        return "vector"
    sizes = dict(zip(layout.replace(COLOUR_STACK, "S"), space.shape, strict=True))
    in_threes = sizes.get("C") == 3 or COLOUR_STACK in layout
    fits = math.prod(space.shape) * Codes.COLUMNS <= WIDEST_VECTOR
    return "codes" if in_threes and fits and is_small_grid(space, sizes["H"], sizes["W"]) else layout


def guess_image(space: spaces.Box, any_bounds: bool = False) -> str | None:
    """`guess_axes`, with a closer look at an axis of planes."""
    axes = guess_axes(space, any_bounds)
    if axes not in ("SHW", "HWS"):
        return axes
    first, middle, last = space.shape
    if (first == middle) != (middle == last):  # a small grid may have more planes than rows
        axes = "HWS" if first == middle else "SHW"
    # Six, nine or twelve planes are more often colour frames than grey ones, and lose less if they are not.
    return axes if space.shape[axes.index("S")] % 3 else axes.replace("S", COLOUR_STACK)


def guess_grid(leaf: Leaf) -> tuple[int, int] | None:
    """The axes of rows and columns, in a square table or in planes whose entries all have the same bounds."""
    if isinstance(leaf, Codes) and (layout := guess_image(leaf.space)) is not None:  # type: ignore[arg-type]
        rows = layout.replace(COLOUR_STACK, "S").index("H")
        return rows, rows + 1
    if (leaf.low != leaf.low[0]).any() or (leaf.high != leaf.high[0]).any():
        return None
    match leaf.shape:
        case (rows, columns) if rows == columns >= _SMALLEST_GRID:
            return 0, 1
        case (first, middle, last):
            planes_last = first == middle or (middle != last and last <= first)
            if min(middle, first if planes_last else last) >= _SMALLEST_GRID:
                return (0, 1) if planes_last else (1, 2)
    return None


def is_small_grid(space: spaces.Box, *sides: int) -> bool:
    return space.dtype == np.uint8 and max(sides) <= _LARGEST_CODE_GRID


def guess_axes(space: spaces.Box, any_bounds: bool = False) -> str | None:
    """The axis order of a Box that looks like an image, such as "HWC"; None for any other Box."""
    match space.shape:
        case (_, _):
            axes = "HW"
        case (_, _, 3):
            axes = "HWC"
        case (3, _, _):
            axes = "CHW"
        case (first, _, last):
            axes = "SHW" if first < last else "HWS"
        case (_, _, _, 1 | 3):
            axes = "SHWC"
        case (_, 1 | 3, _, _):
            axes = "SCHW"
        case _:
            return None
    side = min(space.shape[axes.index("H")], space.shape[axes.index("W")])
    if np.ptp(space.low.astype(float).clip(-1e9, 1e9)) or np.ptp(space.high.astype(float).clip(-1e9, 1e9)):
        return None
    bounds = (float(space.low.flat[0]), float(space.high.flat[0]))
    if any_bounds and side >= SMALLEST_FRAME and ("C" in axes or space.shape[-1] == 1):
        return axes
    if np.issubdtype(space.dtype, np.floating):
        # Frames keep 256 levels, so a small table of floats is safer as a vector.
        return axes if bounds in ((0, 1), (-1, 1), (0, 255)) and side >= 16 else None
    return axes if bounds == (0, 255) and side >= 5 else None


class DeclaredImage(Image):
    """Reading 1's image. It has the range that its space declares, and no alpha plane."""

    def _range_of(self, planes: torch.Tensor) -> tuple[float, float]:
        return self.darkest, self.brightest

    def _may_have_alpha(self) -> bool:
        return False
