"""Pseudo-counts from context tree switching (Veness et al. 2012; Bellemare et al. 2014)."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.bonuses.counting import CountingBonus, DensityCounter, DensityModel
from explore.bonuses.keys import holds_floats
from explore.core.arrays import Array, NumpyArray, Tree, moved, to_numpy, to_tensor
from explore.core.bonus import Reads
from explore.core.options import Count, Weight
from explore.kernels.context_trees import ContextTrees
from explore.kernels.contexts import pixel_codes, pixel_codes_on_device, sequence_codes
from explore.spaces import Codec
from explore.spaces.features import Symbols


class CTS(CountingBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from a CTS model (Bellemare et al. 2016).

    The model gives s′ the probability ρ, learns from it, and then gives it ρ′. That is as if s′ had been
    counted N̂ = ρ(1 − ρ′)/(ρ′ − ρ) times before (the paper's equation 2). `CTSModel` below gives ρ and ρ′, and
    `counting.pseudo_counts` and `counting.inverse_root` take them to N̂ and b, as for any density model.

    Default beta: 0.01 with images or floats, otherwise the paper's 0.05.

    Args:
        side: frames are area-resized to at most this many pixels each way, then cut to 8 grey levels.
        gain_decay: c, for a gain that is scaled by c/√n at the model's n-th step (Ostrovski et al. 2017).
    """

    tensors = True
    counter: DensityCounter
    stateful = ("counter.models", "counter.steps_learned")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        side: Count = 42,
        gain_decay: Weight | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        # Cells cut from a measured range are many, so their bonus lasts, and at 0.05 would outweigh a goal.
        has_floats = self.observations.reading > 4 and any(map(holds_floats, self.observations.leaves))
        self.default_beta = 0.01 if self.observations.images or has_floats else 0.05
        self.side = side
        model = CTSModel(self.observations, side, self.device)
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        model = self.counter.models[0]
        assert isinstance(model, CTSModel)
        return dict(zip(["novelty/surprise"], model.surprise(obs), strict=False))

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}


_CPU_CODES, _GPU_CODES = 1 << 20, 1 << 23


class CTSModel(DensityModel):
    """ρ(s) = Π P(symbol | four symbols before it), with one tree for each of the observation's `Symbols`.

    A node of a tree mixes its own estimate e = (c[x] + 1/8)/(Σc + 1) with its child's: P = w·e + (1 − w)·P_child.
    `kernels.context_trees` computes that, and how the weights w switch.
    """

    stateful = ("trees",)

    def __init__(self, codec: Codec, side: int, device: torch.device) -> None:
        self._codec, self._symbols = codec, Symbols(codec, side)
        self._device = device if device.type == "cuda" and _triton_launches(device) else None
        if self._device is None:
            self.trees = ContextTrees(self._symbols.count)
        else:
            from explore.kernels.context_trees_gpu import GPUContextTrees

            self.trees = GPUContextTrees(self._symbols.count, device)

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._in_chunks(self.trees.learn, obs)

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._in_chunks(self.trees.query, obs)

    def surprise(self, obs: Tree) -> list[NumpyArray]:
        """−log P of each pixel of the first image, [B, h, w], if there is one."""
        return [
            -np.log(self.trees.probabilities(pixel_codes(to_numpy(frames)))).reshape(frames.shape)
            for frames in self._symbols.frames(self._codec.split(obs))[:1]
        ]

    def _in_chunks(
        self, run: Callable[[Array], tuple[NumpyArray, NumpyArray]], obs: Tree
    ) -> tuple[NumpyArray, NumpyArray]:
        """Few enough frames at a time that their codes stay in a CPU's cache, or take 256 MB of a GPU."""
        arrays = self._codec.split(obs)
        rows = max(1, (_CPU_CODES if self._device is None else _GPU_CODES) // self._symbols.count)
        if len(arrays[0]) <= rows:
            return run(self._codes(arrays))
        chunks = (
            [array[first : first + rows] for array in arrays] for first in range(0, len(arrays[0]), rows)
        )
        before, after = np.hstack([run(self._codes(chunk)) for chunk in chunks])
        return before, after

    def _codes(self, arrays: list[Array]) -> Array:
        device = self._device
        frames = self._symbols.frames(arrays)
        sequences = map(sequence_codes, self._symbols.digits(arrays))
        if device is None:
            codes = [*(pixel_codes(to_numpy(each)) for each in frames), *sequences]
            return codes[0] if len(codes) == 1 else np.concatenate(codes, axis=1)
        pixels = [pixel_codes_on_device(moved(each, device)) for each in frames]
        return torch.cat(pixels + [to_tensor(each, device) for each in sequences], dim=1)


@functools.cache
def _triton_launches(device: torch.device) -> bool:
    """Triton builds a launcher on first use, for which slim images lack a C compiler or Python's headers."""
    try:
        from explore.kernels.context_trees_gpu import GPUContextTrees

        GPUContextTrees(1, device).query(np.zeros((1, 1), np.int16))
    except Exception as error:  # each missing piece has its own kind
        warnings.warn(f"cts keeps its trees on the CPU, since Triton cannot launch: {error}", stacklevel=1)
        return False
    return True
