"""Pseudo-counts from context tree switching."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.arrays import NumpyArray, Tree
from explore.bonuses.pseudo_count import DensityBonus
from explore.errors import integer
from explore.kernels.context_trees import ContextTrees
from explore.kernels.contexts import pixel_codes, sequence_codes
from explore.models.density import DensityModel
from explore.spaces import Codec
from explore.spaces.symbols import Symbols


class CTSModel(DensityModel):
    """ρ(s) = Π P(symbol | four symbols before it), with one tree for each of the observation's `Symbols`."""

    stateful = ("trees",)

    def __init__(self, codec: Codec, side: int) -> None:
        self._codec, self._symbols = codec, Symbols(codec, side)
        self.trees = ContextTrees(self._symbols.count)

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self.trees.learn(self._codes(obs))

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self.trees.query(self._codes(obs))

    def surprise(self, obs: Tree) -> list[NumpyArray]:
        """−log P of each pixel of the first image, [B, h, w], if there is one."""
        return [
            -np.log(self.trees.probabilities(pixel_codes(frames))).reshape(frames.shape)
            for frames in self._symbols.frames(self._codec.split(obs))[:1]
        ]

    def _codes(self, obs: Tree) -> NumpyArray:
        arrays = self._codec.split(obs)
        codes = [
            *map(pixel_codes, self._symbols.frames(arrays)),
            *map(sequence_codes, self._symbols.digits(arrays)),
        ]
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

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        model = self.models[0]
        assert isinstance(model, CTSModel)
        return dict(zip(["novelty/surprise"], model.surprise(obs), strict=False))

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}
