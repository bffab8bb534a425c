"""Pseudo-counts from a PixelCNN."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.bonuses.counting import CountingBonus, DensityCounter, DensityModel
from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.core.bonus import Reads
from explore.core.options import Count, Flag, Weight
from explore.core.seeding import generator
from explore.kernels.compiler import aligned_zeros, kernel, run_in_threads
from explore.kernels.pixelcnn import BANDS, CHANNELS, REACH, Matrices, new_band, run_bands, shapes, transpose
from explore.spaces import Codec
from explore.spaces.features import GREY_PER_LEVEL


class PixelCNN(CountingBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from the gain c·PG/√n of one optimiser step (Ostrovski et al. 2017).

    PG = log ρ′ − log ρ is how much that step raises the frame's probability, and N̂ = (1 − ρ′)/(exp(gain) − 1).
    It takes one image, and learns inside `observe`, a frame at a time. Default beta: 1.

    Args:
        gain_decay: c.
        side: frames are area-resized to at most this many pixels each way, then cut to 8 grey levels.
        learning_rate: RMSProp's.
        approximate: take the gain to first order, which saves the second forward pass. Learning is the same.
    """

    default_beta = 1.0
    tensors = True
    rescorable = False
    stateful = ("counter.models", "counter.steps_learned")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gain_decay: Weight | None = 0.1,
        side: Count = 42,
        learning_rate: Weight = 1e-3,
        approximate: Flag = False,
        **common: Any,
    ) -> None:
        reads = Reads(frames=True, only_images=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.observations.require_one_image("pixelcnn")
        self.side, self.learning_rate, self.approximate = side, learning_rate, approximate
        rng = generator(self.seed, "pixelcnn")
        model = PixelCNNModel(self.observations, side, learning_rate, approximate, rng)
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "side": self.side}


_DECAY, _MOMENTUM, _EPSILON = 0.95, 0.9, 1e-4


class PixelCNNModel(DensityModel):
    """ρ(frame) = Π P(pixel | the pixels above it and to its left), over 8 grey levels.

    It runs on the CPU whatever the bonus's device: each frame waits for the last one's step.
    """

    stateful = ("learned",)

    def __init__(
        self, codec: Codec, side: int, learning_rate: float, approximate: bool, rng: np.random.Generator
    ) -> None:
        self._codec, self._side, self._learning_rate = codec, side, learning_rate
        self._approximate = approximate
        self.shapes = shapes(math.prod(codec.images[0].frame_shape(side, newest=True)))
        parts = []
        for name, shape in self.shapes.items():
            bound = 0.0 if name.endswith("bias") else 1.0 if name == "map" else 1 / math.sqrt(shape[1])
            parts.append(rng.uniform(-bound, bound, shape).ravel())
        weights = torch.tensor(np.concatenate(parts), dtype=torch.float32)
        self.learned = torch.stack([weights, torch.ones_like(weights), torch.zeros_like(weights)])
        """The flat weights, and RMSProp's mean square and velocity."""

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        before, after = self._train(self.learned.numpy(), self._levels(obs))
        return before, after

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        trials = [self._train(self.learned.numpy().copy(), frame[None]) for frame in self._levels(obs)]
        before, after = np.hstack(trials)
        return before, after

    def matrices(self, flat: NumpyArray) -> Matrices:
        """Views of flat weights, one for each of `shapes`."""
        matrices, start = [], 0
        for rows, columns in self.shapes.values():
            matrices.append(flat[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return tuple(matrices)

    def _levels(self, obs: Tree) -> NumpyArray:
        frames = self._codec.images[0].frames(to_tensor(self._codec.split(obs)[0]), self._side, newest=True)
        levels = np.ascontiguousarray(to_numpy(frames[:, 0]) // GREY_PER_LEVEL)
        return np.pad(levels, [(0, 0), (REACH, 0), (REACH, REACH)])

    def _train(self, learned: NumpyArray, frames: NumpyArray) -> NumpyArray:
        """One RMSProp step on each frame in turn. Returns [2, B]: log ρ before its step, and after."""
        height, width = frames.shape[1] - REACH, frames.shape[2] - 2 * REACH
        weights = self.matrices(learned[0])
        gradients = aligned_zeros((BANDS, learned.shape[1]), np.float32)
        transposed = tuple(aligned_zeros(matrix.T.shape, np.float32) for matrix in weights)
        bands = tuple(new_band(self.matrices(gradient), height, width) for gradient in gradients)
        steps, gains = len(frames), np.zeros(len(frames))
        if not self._approximate:  # a frame is scored again while the next one is, so the last needs a next
            frames = np.concatenate([frames, frames[-1:]])
        log_probs = np.zeros((2, len(frames), BANDS))
        for frame in range(len(frames)):
            _transpose_all(weights, transposed)
            rescore = frame > 0 and not self._approximate
            arguments = bands, weights, transposed, frames, frame, rescore, log_probs
            run_in_threads(run_bands, *arguments, parts=BANDS, elements=2 * CHANNELS * height * width)
            if frame < steps:
                gains[frame] = _rmsprop(learned, gradients, np.float32(self._learning_rate))
        before, after = log_probs[:, :steps].sum(axis=2)
        return np.stack([before, np.minimum(before + gains, 0) if self._approximate else after])


@kernel
def _transpose_all(matrices: Matrices, transposed: Matrices) -> None:
    for index in range(len(matrices)):
        transpose(matrices[index], transposed[index])


@kernel
def _rmsprop(learned: NumpyArray, gradients: NumpyArray, learning_rate: np.float32) -> float:
    """Step on the sum of the bands' gradients. Returns the gain to first order: the gradient times the step."""
    weights = learned[0]
    mean_square = learned[1]
    velocity = learned[2]
    gain = np.float32(0)
    for i in range(len(weights)):
        gradient = gradients[0, i] + gradients[1, i]
        mean_square[i] = np.float32(_DECAY) * mean_square[i] + np.float32(1 - _DECAY) * gradient * gradient
        step = learning_rate * gradient / np.sqrt(mean_square[i] + np.float32(_EPSILON))
        velocity[i] = np.float32(_MOMENTUM) * velocity[i] + step
        weights[i] -= velocity[i]
        gain += gradient * velocity[i]
    return float(gain)
