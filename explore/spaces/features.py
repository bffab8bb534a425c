"""Observations as the inputs of a model: tensors for a network, and symbols for a density model."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from explore.core.arrays import Array, NumpyArray, Tree, moved, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.state import Stateful
from explore.kernels.frames import channels_last
from explore.spaces.codec import Codec
from explore.spaces.images import Image
from explore.spaces.leaves import WIDEST_VECTOR, FlatLeaf


class Features(Stateful):
    """Turns a batch of observations into one tensor per image, then one vector for everything else.

    This takes two steps. `pack` gives small tensors that are cheap to keep, with frames resized
    but still uint8. `unpack` turns a minibatch of those into float32, or frames into another type.

    Args:
        side: frames are shrunk to at most this many pixels each way.
        newest: keep only the newest frame of each image, in grey.
        centred: map every bounded range to [−1, 1], those that start at 0 included.
        grids: give a grid of numbers or codes a [B, C, H, W] tensor of its own, between the images and the vector.
    """

    def __init__(
        self,
        codec: Codec,
        device: torch.device,
        *,
        side: int = 84,
        newest: bool = False,
        centred: bool = False,
        grids: bool = False,
    ) -> None:
        self.codec, self.device = codec, device
        self._side, self._newest, self._centred = side, newest, centred
        self.shapes: list[tuple[int, ...]] = [image.frame_shape(side, newest) for image in codec.images]
        """The shape of one row of each tensor that `unpack` returns."""
        self._grids = {leaf.path: axes for leaf in codec.flats if grids and (axes := codec.grid_axes(leaf))}
        for leaf in codec.flats:
            if sides := [leaf.shape[axis] for axis in self._grids.get(leaf.path, ())]:
                self.shapes.append((leaf.width // math.prod(sides), *sides))
        width = sum(leaf.width for leaf in codec.flats if leaf.path not in self._grids)
        if width > WIDEST_VECTOR:
            raise InputError(
                f"{codec.space} would be {width:,} network inputs, and the limit is {WIDEST_VECTOR:,}. "
                "Split it into smaller parts, or choose some with keys=."
            )
        if width:
            self.shapes.append((width,))

    def pack(self, obs: Tree) -> list[torch.Tensor]:
        """One tensor per leaf, on the device. They may share memory with `obs`."""
        return [moved(tensor, self.device) for tensor in self.shrink(obs)]

    def shrink(self, obs: Tree) -> list[torch.Tensor]:
        """What `pack` gives, left where `obs` is."""
        return [
            leaf.frames(to_tensor(array), self._side, self._newest)
            if isinstance(leaf, Image)
            else leaf.tensor(array)
            for leaf, array in zip(self.codec.leaves, self.codec.split(obs), strict=True)
        ]

    def unpack(
        self, packed: Sequence[torch.Tensor], pixel_type: torch.dtype = torch.float32
    ) -> list[torch.Tensor]:
        frames, grids, vectors = [], [], []
        for leaf, tensor in zip(self.codec.leaves, packed, strict=True):
            if isinstance(leaf, Image) and pixel_type == torch.uint8:
                frames.append(tensor)
            elif isinstance(leaf, Image):
                pixels = channels_last(tensor).to(pixel_type)
                frames.append(pixels.div_(127.5).sub_(1) if self._centred else pixels.mul_(1 / 255))
            elif axes := self._grids.get(leaf.path):
                cells = leaf.features(tensor, self._centred).view(tensor.shape[0], *leaf.shape, -1)  # type: ignore[attr-defined]
                cells = cells.movedim([1 + axis for axis in axes], [1, 2])
                grids.append(cells.flatten(3).permute(0, 3, 1, 2))
            else:
                vectors.append(leaf.features(tensor, self._centred))  # type: ignore[attr-defined]
        return frames + grids + (vectors if len(vectors) < 2 else [torch.cat(vectors, dim=1)])

    def __call__(self, obs: Tree) -> list[torch.Tensor]:
        """The tensors for a batch of observations, [B, *shape] for each of `shapes`."""
        return self.unpack(self.pack(obs))


class EncodedFeatures(Features):
    """The output of a frozen copy of the user's module, in place of the built-in features."""

    stateful = ("encoder",)

    def __init__(self, codec: Codec, device: torch.device, encoder: nn.Module) -> None:
        self.codec, self.device = codec, device
        self.encoder = UserEncoder(codec, encoder).to(device).requires_grad_(False)
        self.shapes = [(self.encoder.width,)]

    def pack(self, obs: Tree) -> list[torch.Tensor]:
        return [self.encoder([to_tensor(array, self.device) for array in self.codec.split(obs)])]

    def unpack(
        self, packed: Sequence[torch.Tensor], pixel_type: torch.dtype = torch.float32
    ) -> list[torch.Tensor]:
        return list(packed)


class UserEncoder(nn.Module):
    """A copy of an `encoder=` module. It is given float32 observations, nested and scaled as in the space.

    The copy stays in eval mode: dropout or batch statistics would make a row's bonus depend on its batch.
    """

    def __init__(self, codec: Codec, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"encoder must be a torch.nn.Module, not {module!r}.")
        self._join = codec.join
        self.module = copy.deepcopy(module).cpu().float().eval()
        lowest = [
            np.nan_to_num(leaf.low.astype(float), neginf=0).reshape(leaf.shape) for leaf in codec.leaves
        ]
        try:
            with torch.no_grad():
                self.width: int = self([torch.tensor(np.stack([low, low])) for low in lowest]).shape[1]
        except (RuntimeError, TypeError, LookupError, AttributeError) as error:
            raise InputError(
                f"encoder must map a batch of {codec.space} to [B, features]: {error}"
            ) from error

    def forward(self, leaves: Sequence[torch.Tensor]) -> torch.Tensor:
        features: torch.Tensor = self.module(self._join([leaf.float() for leaf in leaves]))
        return features.reshape(len(leaves[0]), -1).float()


def fixed_features(
    codec: Codec,
    device: torch.device,
    encoder: nn.Module | None,
    *,
    side: int,
    newest: bool,
    centred: bool = False,
) -> Features:
    """The user's encoder where there is one, otherwise the built-in features."""
    if encoder is None:
        return Features(codec, device, side=side, newest=newest, centred=centred)
    return EncodedFeatures(codec, device, encoder)


LEVELS = 8
GREY_PER_LEVEL = 256 // LEVELS


class Symbols:
    """An image gives a symbol per pixel of its newest grey frame; other leaves give their base-8 digits."""

    def __init__(self, codec: Codec, side: int) -> None:
        self._leaves, self._side = codec.leaves, side
        pixels = sum(math.prod(image.frame_shape(side, newest=True)) for image in codec.images)
        self.count = pixels + sum(leaf.digits(np.zeros((1, leaf.size))).shape[1] for leaf in codec.flats)

    def frames(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        """For each image, grey levels from 0 to 255, [B, h, w], left where the image is."""
        pairs = zip(self._leaves, arrays, strict=True)
        images = [(leaf, to_tensor(array)) for leaf, array in pairs if isinstance(leaf, Image)]
        return [leaf.frames(tensor, self._side, newest=True)[:, 0] for leaf, tensor in images]

    def digits(self, arrays: Sequence[Array]) -> list[NumpyArray]:
        """The digits of all other leaves as one [B, K] array, or nothing if there are none."""
        pairs = zip(self._leaves, arrays, strict=True)
        digits = [leaf.digits(array) for leaf, array in pairs if isinstance(leaf, FlatLeaf)]
        return [np.concatenate(digits, axis=1)] if digits else []

    def __call__(self, arrays: Sequence[Array]) -> NumpyArray:
        """Every symbol, uint8 [B, count]."""
        pixels = [to_numpy(frames.flatten(1)) // GREY_PER_LEVEL for frames in self.frames(arrays)]
        return np.concatenate(pixels + self.digits(arrays), axis=1).astype(np.uint8)
