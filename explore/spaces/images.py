"""Images in any axis order, turned into uint8 frames of a chosen size."""

import functools
import math

import numpy as np
import torch
from gymnasium import spaces

from explore.core.arrays import Constants, NumpyArray, on_host
from explore.core.errors import InputError
from explore.kernels.frames import block_means
from explore.spaces.leaves import Leaf, Path

AXES = "SCHW"  # stack (newest last), colour, height, width
COLOUR_STACK = "(SC)"  # one axis that holds red, green and blue for each frame in turn
_LUMA = (299, 587, 114)  # ITU-R BT.601, in thousandths
_CHUNK_PIXELS = 1 << 20
SMALLEST_FRAME = 32
"""Pixels a side. A smaller image is a grid world's, where every pixel matters."""
_DARK, _PAST_ASCII, _MOST_CODES = 32, 128, 16
_SPREADS_CODES = 109  # modulo 256. It gives 0 to 7 eight grey levels, and a map's usual characters their own
_FAR_TOO_BRIGHT = 16  # for a frame that is said to end at 1


class Image(Leaf):
    """A Box of pixels whose axes are named by letters of "SCHW"."""

    guessed = False
    """Whether the layout was left to the guess."""
    is_stack: bool | None = True
    """False for planes that were taken for a stack, and have proved to be channels. None until that is known."""

    def __init__(self, path: Path, space: spaces.Box, layout: str) -> None:
        super().__init__(path, space)
        self.layout = layout
        axes = layout.replace(COLOUR_STACK, "S")
        if len(axes) != len(self.shape):
            raise InputError(f"layout {layout!r} names {len(axes)} axes, but {space} has {len(self.shape)}.")
        self.darkest, self.brightest = float(self.low.min()), float(self.high.max())
        if not 0 < self.brightest - self.darkest < math.inf:  # each frame then has a range of its own
            self.darkest, self.brightest = 0.0, 1.0
        self.axes = axes
        """One letter for each axis of the Box. A stack of colour frames in one axis is an S."""
        self._order = [0] + [1 + axes.index(axis) for axis in AXES if axis in axes]
        sizes = dict(zip(axes, self.shape, strict=True))
        self.stack, self.colours, self.height, self.width = (sizes.get(axis, 1) for axis in AXES)
        if COLOUR_STACK in layout:
            if self.stack % 3:
                raise InputError(
                    f"layout {layout!r} needs three planes a frame, and {space} has {self.stack}."
                )
            self.stack, self.colours = self.stack // 3, 3

    def frame_shape(self, side: int, newest: bool) -> tuple[int, int, int]:
        """The shape of one row of `frames`."""
        return 1 if newest else self.stack * self.colours, min(side, self.height), min(side, self.width)

    def frames(self, tensor: torch.Tensor, side: int, newest: bool) -> torch.Tensor:
        """[B, ...] to uint8 [B, planes, h, w], at most `side` each way. May share its input's memory.

        With `newest` there is one plane: the newest frame of the stack, in grey.
        """
        if self.layout == "SHW" and self.is_stack is not False:  # Atari's, which is worth the short cut
            planes = self._to_bytes(tensor[:, -1:] if newest else tensor)
        elif not newest:
            planes = self._to_bytes(self._in_order(tensor).flatten(1, 2))
        else:
            planes = self.newest_in_colour(tensor)
            planes = _grey(planes) if self.colours > 1 else planes
        return resize(planes, *self.frame_shape(side, newest)[1:])

    def newest_in_colour(self, tensor: torch.Tensor) -> torch.Tensor:
        """[B, ...] to uint8 [B, colours, H, W]."""
        stacks = self._in_order(tensor)
        if self.is_stack is False:  # a mean would fade each of many sparse planes to black
            planes = self._to_bytes(stacks.flatten(1, 2)).unflatten(1, (self.stack, -1))
            squares: torch.Tensor = planes.int().square().sum(dim=1)
            return (squares / self.stack).double().sqrt().add(0.5).byte()
        newest = self._to_bytes(stacks[:, -1])
        if not self._may_have_alpha():
            return newest
        opaque = newest.amin(dim=(1, 2, 3), keepdim=True) == 255
        if on_host(tensor) and not opaque.any():
            return newest
        return torch.where(opaque, _grey(self._to_bytes(stacks[:, :3, 0])), newest)

    def judge_planes(self, before: NumpyArray, after: NumpyArray) -> None:
        """Set `is_stack` from two successive observations that differ."""
        old, new = (np.moveaxis(each, self.axes.index("S"), 0) for each in (before, after))
        planes = len(old) // self.stack
        shifts = range(planes, len(old), planes)  # a held action moves a stack on by several frames
        moves_on = any(np.array_equal(old[k:], new[:-k]) and (old[k:].any() or not old.any()) for k in shifts)
        self.is_stack = moves_on or (self._may_have_alpha() and bool(new[-1].min() >= self.brightest))

    def _may_have_alpha(self) -> bool:
        """RGBA has the shape of four grey frames. A fourth plane that is white all over gives it away."""
        return self.guessed and self.layout == "HWS" and self.stack == 4

    def _in_order(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.permute(self._order).reshape(-1, self.stack, self.colours, self.height, self.width)

    def _to_bytes(self, planes: torch.Tensor) -> torch.Tensor:
        if planes.dtype == torch.uint8 and (self.darkest, self.brightest) == (0, 255):
            return planes
        darkest, brightest = self._range_of(planes)
        scaled = (planes.float() - darkest) * (255 / (brightest - darkest))
        return scaled.round_().clamp_(0, 255).to(torch.uint8)

    def _range_of(self, planes: torch.Tensor) -> tuple[float | torch.Tensor, float | torch.Tensor]:
        """Black and white. A wrapper that multiplies or divides frames by 255 often leaves the old bounds."""
        if self.dtype.kind != "f" or self.brightest not in (1, 255):
            return self.darkest, self.brightest
        peak = planes.float().amax(dim=(1, 2, 3), keepdim=True)
        to_255 = (peak > (_FAR_TOO_BRIGHT if self.brightest == 1 else 1)).float()
        return self.darkest * (1 - to_255 if self.brightest == 1 else to_255), 1 + 254 * to_255


class MeasuredImage(Image):
    """Each frame's own values decide how it is scaled, where its bounds would leave it black or clipped.

    Unless a `layout` says that they are pixels, a few small values are taken for codes, and spread over the greys.
    """

    def _to_bytes(self, planes: torch.Tensor) -> torch.Tensor:
        frames = super()._to_bytes(planes.reshape(-1, self.colours, self.height, self.width)).flatten(1)
        if not self.guessed:
            return frames.reshape(planes.shape)
        peak = (
            torch.from_numpy(frames.numpy().max(axis=1, initial=0)) if on_host(frames) else frames.amax(dim=1)
        )
        is_small = min(self.height, self.width) < SMALLEST_FRAME
        dim = peak < (_PAST_ASCII if is_small else _DARK)
        if on_host(frames) and not dim.any():
            return frames.reshape(planes.shape)
        if is_small:
            held = (
                frames.new_zeros((frames.shape[0], 256), dtype=torch.int32)
                .scatter_(1, frames.long(), 1)
                .sum(dim=1)
            )
            is_codes = dim & (held <= 2 * _MOST_CODES)
        else:
            is_codes = peak < _MOST_CODES
        gain = torch.where(is_codes, _SPREADS_CODES, torch.where(peak < _DARK, 256 // _DARK, 1))
        return (frames * gain.byte()[:, None]).reshape(planes.shape)

    def _range_of(self, planes: torch.Tensor) -> tuple[float | torch.Tensor, float | torch.Tensor]:
        black, white = super()._range_of(planes)
        if self.dtype.kind != "f" and self.brightest == 255:
            return black, white
        least, peak = (each[:, None, None, None] for each in planes.float().flatten(1).aminmax(dim=1))
        span = white - black
        outside = (least < black - span / 4) | (peak > white + span / 4)
        own = (outside | (peak - least < span / 8)) & (peak > least)
        return least.where(own, black), peak.where(own, white)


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
    k = source_height // height
    if (source_height, source_width) == (k * height, k * width):
        if on_host(frames):
            return torch.from_numpy(block_means(frames.numpy(), k))
        blocks: torch.Tensor = frames.unflatten(3, (width, k)).unflatten(2, (height, k))
        return ((blocks.sum(dim=(3, 5), dtype=torch.int32) + k * k // 2) // (k * k)).byte()
    rows = _overlaps(source_height, height).on(frames.device)[0]
    columns = _overlaps(source_width, width).on(frames.device)[0].T
    area = source_height * source_width
    rows_at_once = max(1, _CHUNK_PIXELS // (area * frames.shape[1]))
    chunks = [frames] if torch.compiler.is_exporting() else frames.split(rows_at_once)
    sums = (rows @ (chunk.double() @ columns) for chunk in chunks)
    return torch.cat([((2 * total + area) / (2 * area)).to(torch.uint8) for total in sums])


@functools.cache
def _overlaps(source: int, target: int) -> Constants:
    """[target, source]: how much of each source pixel a target pixel covers, in units of 1/target."""
    source_edges, target_edges = np.arange(source + 1) * target, np.arange(target + 1)[:, None] * source
    ends = np.minimum(source_edges[1:], target_edges[1:])
    overlaps = ends - np.maximum(source_edges[:-1], target_edges[:-1])
    return Constants(overlaps.clip(0).astype(float))
