"""A PixelCNN as a density model that learns from one frame at a time."""

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, to_numpy, to_tensor
from explore.models.density import DensityModel
from explore.models.pixelcnn_network import Network, Pass
from explore.spaces import Codec
from explore.spaces.symbols import GREY_PER_LEVEL

_DECAY, _MOMENTUM, _EPSILON = 0.95, 0.9, 1e-4


class PixelCNNModel(DensityModel):
    """ρ(frame) = Π P(pixel | the pixels above it and to its left), over 8 grey levels.

    All weights are one flat tensor, so an RMSProp step is a few tensor operations.
    """

    stateful = ("learned",)

    def __init__(
        self,
        codec: Codec,
        side: int,
        learning_rate: float,
        approximate: bool,
        random: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._codec, self._side, self._learning_rate = codec, side, learning_rate
        self._approximate = approximate
        self.network = Network(*codec.images[0].frame_shape(side, newest=True)[1:], device)
        weights = self.network.initial_weights(random)
        self.learned = torch.stack([weights, torch.ones_like(weights), torch.zeros_like(weights)]).to(device)
        """The weights, and RMSProp's mean square and velocity."""

    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._run(obs, keep=True)

    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        return self._run(obs, keep=False)

    @torch.inference_mode()
    def _run(self, obs: Tree, keep: bool) -> tuple[NumpyArray, NumpyArray]:
        frames = self._codec.images[0].frames(to_tensor(self._codec.split(obs)[0]), self._side, newest=True)
        network, trial = self.network, self.learned.clone()
        weights, mean_square, velocity = trial
        gradient = torch.empty_like(weights)
        named, named_gradient, logs = network.named(weights), network.named(gradient), []
        for levels in (frames.to(weights.device) // GREY_PER_LEVEL).flatten(1).long():
            if not keep:
                trial.copy_(self.learned)
            patches = network.patches(levels)
            before = network.forward(named, patches)
            network.backward(named, before, levels, named_gradient)
            mean_square.mul_(_DECAY).addcmul_(gradient, gradient, value=1 - _DECAY)
            velocity.mul_(_MOMENTUM).addcdiv_(
                gradient, (mean_square + _EPSILON).sqrt_(), value=self._learning_rate
            )
            weights -= velocity
            logs.append(_log_prob(before, levels))
            if self._approximate:  # to first order, the gain is the gradient times the step
                logs.append((logs[-1] + gradient @ velocity).clamp_(max=0))
            else:
                logs.append(_log_prob(network.forward(named, patches), levels))
        if keep:
            self.learned.copy_(trial)
        log_before, log_after = to_numpy(torch.stack(logs)).reshape(-1, 2).T
        return log_before, log_after


def _log_prob(done: Pass, levels: torch.Tensor) -> torch.Tensor:
    """Summed over pixels, in float64: the gain is a small difference of two such sums."""
    return done.log_probs.gather(0, levels[None]).sum(dtype=torch.float64)
