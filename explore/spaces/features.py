"""Observations as the inputs of a network."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from explore.arrays import Tree, moved, to_tensor
from explore.errors import InputError
from explore.kernels.interleave import channels_last
from explore.spaces.codec import Codec
from explore.spaces.images import Image
from explore.spaces.leaves import WIDEST_VECTOR
from explore.state import Stateful


class Features(Stateful):
    """Turns a batch of observations into one tensor per image, then one vector for everything else.

    This takes two steps. `pack` gives small tensors that are cheap to keep, with frames resized
    but still uint8. `unpack` turns a minibatch of those into float32, or frames into another type.

    Args:
        side: frames are shrunk to at most this many pixels each way.
        newest: keep only the newest frame of each image, in grey.
        centred: map every bounded range to [−1, 1], those that start at 0 included.
    """

    def __init__(
        self,
        codec: Codec,
        device: torch.device,
        *,
        side: int = 84,
        newest: bool = False,
        centred: bool = False,
    ) -> None:
        self.codec, self.device = codec, device
        self._side, self._newest, self._centred = side, newest, centred
        self.shapes: list[tuple[int, ...]] = [image.frame_shape(side, newest) for image in codec.images]
        """The shape of one row of each tensor that `unpack` returns."""
        width = sum(leaf.width for leaf in codec.flats)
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
        frames, vectors = [], []
        for leaf, tensor in zip(self.codec.leaves, packed, strict=True):
            if isinstance(leaf, Image) and pixel_type == torch.uint8:
                frames.append(tensor)
            elif isinstance(leaf, Image):
                pixels = channels_last(tensor).to(pixel_type)
                frames.append(pixels.div_(127.5).sub_(1) if self._centred else pixels.mul_(1 / 255))
            else:
                vectors.append(leaf.features(tensor, self._centred))  # type: ignore[attr-defined]
        return frames + (vectors if len(vectors) < 2 else [torch.cat(vectors, dim=1)])

    def __call__(self, obs: Tree) -> list[torch.Tensor]:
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
