"""A small gated PixelCNN (van den Oord et al. 2016) that learns from one frame at a time."""

import math

import numpy as np
import torch
from torch.nn.functional import conv2d, cross_entropy

from explore.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.models.density import DensityModel
from explore.spaces import Codec
from explore.spaces.symbols import GREY_PER_LEVEL, LEVELS

_CHANNELS, _HEAD, _PLACE, _BLOCKS = 16, 64, 4, 2
_DECAY, _MOMENTUM, _EPSILON = 0.95, 0.9, 1e-4


class PixelCNNModel(DensityModel):
    """ρ(frame) = Π P(pixel | the pixels above it and to its left), over 8 grey levels.

    All weights are one flat tensor, and the network is a function of it. An RMSProp step is then a few
    tensor operations, and a query undoes its trial step simply by not keeping the result.
    """

    stateful = ("weights", "mean_square", "velocity")

    def __init__(
        self, codec: Codec, side: int, learning_rate: float, random: np.random.Generator, device: torch.device
    ) -> None:
        self._codec, self._side, self._learning_rate = codec, side, learning_rate
        self._masks = _parameter_masks(*codec.images[0].frame_shape(side, newest=True)[1:])
        self._sizes = [mask.size for mask in self._masks.values()]
        initial = [_initial(name, mask, random).ravel() for name, mask in self._masks.items()]
        self.weights = torch.tensor(np.concatenate(initial), dtype=torch.float32, device=device)
        # Masked weights start at 0 and get no gradient, so the forward pass needs no masks.
        self.mask = torch.tensor(np.concatenate([m.ravel() for m in self._masks.values()])).to(self.weights)
        self.mean_square, self.velocity = torch.ones_like(self.weights), torch.zeros_like(self.weights)

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._run(obs, keep=True)

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._run(obs, keep=False)

    def logits(self, weights: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        """Float levels [B, 1, h, w] to logits [B, 8, h, w]."""
        parts = zip(self._masks.items(), weights.split(self._sizes), strict=True)
        named = {name: part.view(mask.shape) for (name, mask), part in parts}

        def conv(name: str, inputs: torch.Tensor) -> torch.Tensor:
            return conv2d(inputs, named[name], named[f"{name} bias"], padding=named[name].shape[-1] // 2)

        hidden = conv("first", levels)
        for block in range(_BLOCKS):
            signal, gate = (conv(f"gate {block}", hidden) + conv(f"place {block}", named["map"])).chunk(
                2, dim=1
            )
            hidden = hidden + conv(f"mix {block}", signal.tanh() * gate.sigmoid())
        return conv("out", (conv("head", hidden.relu()) + conv("place head", named["map"])).relu())

    def _run(self, obs: Tree, keep: bool) -> tuple[NumpyArray, NumpyArray]:
        frames = self._codec.images[0].frames(to_tensor(self._codec.split(obs)[0]), self._side, newest=True)
        logs = []
        for levels in (frames.to(self.weights.device) // GREY_PER_LEVEL).split(1):
            with torch.enable_grad():
                weights = self.weights.detach().requires_grad_()
                before = self._log_prob(weights, levels)
                gradient = torch.autograd.grad(-before, weights)[0] * self.mask
            mean_square = self.mean_square.lerp(gradient.square(), 1 - _DECAY)
            step = self._learning_rate * gradient * (mean_square + _EPSILON).rsqrt()
            velocity = step.add_(self.velocity, alpha=_MOMENTUM)
            weights = self.weights - velocity
            logs.append(torch.stack([before.detach(), self._log_prob(weights, levels)]))
            if keep:
                self.weights, self.mean_square, self.velocity = weights, mean_square, velocity
        log_before, log_after = to_numpy(torch.stack(logs)).T
        return log_before, log_after

    def _log_prob(self, weights: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        """Summed over pixels, in float64: the gain is a small difference of two such sums."""
        losses = cross_entropy(self.logits(weights, levels.float()), levels[:, 0].long(), reduction="none")
        return -losses.sum(dtype=torch.float64)


def _parameter_masks(height: int, width: int) -> dict[str, NumpyArray]:
    """Every parameter by name, as 1 where it may be non-zero."""
    layers = {"first": _causal(_CHANNELS, 1, 7, centre=False)}
    for block in range(_BLOCKS):
        layers[f"gate {block}"] = _causal(2 * _CHANNELS, _CHANNELS, 3)
        layers[f"place {block}"] = _causal(2 * _CHANNELS, _PLACE, 1)
        layers[f"mix {block}"] = _causal(_CHANNELS, _CHANNELS, 1)
    layers["head"], layers["place head"] = _causal(_HEAD, _CHANNELS, 1), _causal(_HEAD, _PLACE, 1)
    layers["out"] = _causal(LEVELS, _HEAD, 1)
    biases = {f"{name} bias": np.ones(len(mask)) for name, mask in layers.items()}
    return {**layers, **biases, "map": np.ones((1, _PLACE, height, width))}


def _causal(outputs: int, inputs: int, kernel: int, centre: bool = True) -> NumpyArray:
    """A kernel that sees what comes before its centre in reading order, and the centre if asked."""
    visible = np.arange(kernel * kernel).reshape(kernel, kernel) < kernel * kernel // 2 + centre
    return np.broadcast_to(visible, (outputs, inputs, kernel, kernel)).astype(float)


def _initial(name: str, mask: NumpyArray, random: np.random.Generator) -> NumpyArray:
    if name.endswith("bias"):
        return np.zeros(mask.shape)
    bound = 1.0 if name == "map" else 1 / math.sqrt(mask[0].sum())
    return random.uniform(-bound, bound, mask.shape) * mask
