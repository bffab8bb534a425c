"""Pseudo-counts from context tree switching."""

import math
from typing import Any

import numpy as np
from gymnasium import Space

from explore.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.bonuses.pseudo_count import DensityBonus
from explore.errors import integer
from explore.kernels.context_trees import ContextTrees
from explore.kernels.contexts import pixel_codes, sequence_codes
from explore.models.density import DensityModel
from explore.spaces import Codec, Image
from explore.spaces.leaves import FlatLeaf


class CTSModel(DensityModel):
    """ρ(s) = Π P(symbol | four symbols before it), with one tree per symbol.

    An image gives one symbol per pixel of its newest grey frame. The other leaves give the
    base-8 digits of their values, in one sequence.
    """

    stateful = ("trees",)

    def __init__(self, codec: Codec, side: int = 42) -> None:
        self._codec, self._side = codec, side
        pixels = sum(math.prod(image.frame_shape(side, newest=True)) for image in codec.images)
        digits = sum(leaf.digits(np.zeros((1, leaf.size))).shape[1] for leaf in codec.flats)
        self.trees = ContextTrees(pixels + digits)

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self.trees.learn(self._codes(obs))

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self.trees.query(self._codes(obs))

    def _codes(self, obs: Tree) -> NumpyArray:
        codes, digits = [], []
        for leaf, array in zip(self._codec.leaves, self._codec.split(obs), strict=True):
            if isinstance(leaf, Image):
                frames = leaf.frames(to_tensor(array), self._side, newest=True)
                codes.append(pixel_codes(to_numpy(frames[:, 0])))
            elif isinstance(leaf, FlatLeaf):
                digits.append(leaf.digits(array))
        if digits:
            codes.append(sequence_codes(np.concatenate(digits, axis=1)))
        return codes[0] if len(codes) == 1 else np.concatenate(codes, axis=1)


class CTS(DensityBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from a CTS model (Bellemare et al. 2016).

    Default beta: 0.01 with images, otherwise 0.05.

    Args:
        side: frames are area-resized to at most this many pixels each way, then cut to 8 grey levels.
    """

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], *, side: int = 42, **common: Any
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.default_beta = 0.01 if self.observations.images else 0.05
        self.side = integer("side", side)
        self.use(CTSModel(self.observations, self.side))

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}
