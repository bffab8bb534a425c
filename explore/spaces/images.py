"""Images in any axis order, turned into uint8 frames of a chosen size."""

import functools
import math

import numpy as np
import torch
from gymnasium import spaces

from explore.errors import InputError
from explore.kernels.halve import halve
from explore.spaces.leaves import Leaf, Path

AXES = "SCHW"  # stack (newest last), colour, height, width
_LUMA = (299, 587, 114)  # ITU-R BT.601, in thousandths
_CHUNK_PIXELS = 1 << 20


def guess_axes(space: spaces.Box) -> str | None:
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
    if np.issubdtype(space.dtype, np.floating):
        # Frames keep 256 levels, so a small table of floats is safer as a vector.
        return axes if bounds in ((0, 1), (-1, 1), (0, 255)) and side >= 16 else None
    return axes if bounds == (0, 255) and side >= 5 else None


class Image(Leaf):
    """A Box of pixels whose axes are named by letters of "SCHW"."""

    def __init__(self, path: Path, space: spaces.Box, axes: str) -> None:
        super().__init__(path, space)
        if len(axes) != len(self.shape):
            raise InputError(f"layout {axes!r} names {len(axes)} axes, but {space} has {len(self.shape)}.")
        self._darkest, self._brightest = float(self.low.min()), float(self.high.max())
        if not 0 < self._brightest - self._darkest < math.inf:
            raise InputError(f"An image needs finite bounds to be scaled by, and {space} has none.")
        self.axes = axes
        self._order = [0] + [1 + axes.index(axis) for axis in AXES if axis in axes]
        sizes = dict(zip(axes, self.shape, strict=True))
        self.stack, self.colours, self.height, self.width = (sizes.get(axis, 1) for axis in AXES)

    def frame_shape(self, side: int, newest: bool) -> tuple[int, int, int]:
        """The shape of one row of `frames`."""
        return 1 if newest else self.stack * self.colours, min(side, self.height), min(side, self.width)

    def frames(self, tensor: torch.Tensor, side: int, newest: bool) -> torch.Tensor:
        """[B, ...] to uint8 [B, planes, h, w], at most `side` each way. May share its input's memory.

        With `newest` there is one plane: the newest frame of the stack, in grey.
        """
        if self.axes == "SHW":  # Atari's, which is worth the short cut
            planes = self._to_bytes(tensor[:, -1:] if newest else tensor)
        elif not newest:
            planes = self._to_bytes(self._in_order(tensor).flatten(1, 2))
        else:
            planes = self.newest_in_colour(tensor)
            planes = _grey(planes) if self.colours > 1 else planes
        return resize(planes, *self.frame_shape(side, newest)[1:])

    def newest_in_colour(self, tensor: torch.Tensor) -> torch.Tensor:
        """[B, ...] to uint8 [B, colours, H, W]."""
        return self._to_bytes(self._in_order(tensor)[:, -1])

    def _in_order(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.permute(self._order).reshape(-1, self.stack, self.colours, self.height, self.width)

    def _to_bytes(self, planes: torch.Tensor) -> torch.Tensor:
        if planes.dtype == torch.uint8 and (self._darkest, self._brightest) == (0, 255):
            return planes
        scaled = (planes.float() - self._darkest) * (255 / (self._brightest - self._darkest))
        return scaled.round_().clamp_(0, 255).to(torch.uint8)


def _grey(planes: torch.Tensor) -> torch.Tensor:
    weights = _LUMA if planes.shape[1] == 3 else (1,) * planes.shape[1]
    total = torch.full_like(planes[:, :1], sum(weights) // 2, dtype=torch.int32)
    for plane, weight in zip(planes.split(1, dim=1), weights, strict=True):
        total.add_(plane, alpha=weight)
    return total.div_(sum(weights), rounding_mode="floor").to(torch.uint8)


def resize(frames: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """Area-average uint8 [B, C, H, W] to [B, C, height, width], halves rounded up.

    The sums are whole numbers, so every device and batch size gives the same bytes.
    """
    source_height, source_width = frames.shape[2:]
    if (source_height, source_width) == (height, width):
        return frames
    if (source_height, source_width) == (2 * height, 2 * width):
        if frames.is_cpu:
            return torch.from_numpy(halve(frames.numpy()))
        blocks: torch.Tensor = frames.unflatten(3, (width, 2)).unflatten(2, (height, 2))
        return ((blocks.sum(dim=(3, 5), dtype=torch.int16) + 2) >> 2).byte()
    rows = _overlaps(source_height, height, frames.device)
    columns = _overlaps(source_width, width, frames.device).T
    area = source_height * source_width
    chunks = frames.split(max(1, _CHUNK_PIXELS // (area * frames.shape[1])))
    sums = (rows @ (chunk.double() @ columns) for chunk in chunks)
    return torch.cat([((2 * total + area) / (2 * area)).to(torch.uint8) for total in sums])


@functools.cache
def _overlaps(source: int, target: int, device: torch.device) -> torch.Tensor:
    """[target, source]: how much of each source pixel a target pixel covers, in units of 1/target."""
    source_edges, target_edges = np.arange(source + 1) * target, np.arange(target + 1)[:, None] * source
    overlaps = np.minimum(source_edges[1:], target_edges[1:]) - np.maximum(
        source_edges[:-1], target_edges[:-1]
    )
    return torch.tensor(overlaps.clip(0), dtype=torch.float64, device=device)
