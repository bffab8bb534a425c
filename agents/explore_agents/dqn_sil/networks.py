"""One encoder, under the Q head that explores and the policy that is evaluated."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

from explore.models.linear import Linear, Output
from explore.models.networks import is_frame
from explore_agents.dqn.maths import duel
from explore_agents.networks.encoders import NetworkSettings, Shapes, make_stem, relu

REWARD_COUNTS = 12
"""The heads tell this many counts of rewards apart."""
_CONTRAST = 6.0  # a sprite then differs from its background by about 1
# Adam moves every weight alike, so the smaller a head's scale, the less its values jitter.
_VALUE_SCALE = 0.15


class Encoder(nn.Module):
    """The tensors of `Features` to [B, width], with LayerNorm. Frames are taken relative to a background."""

    def __init__(self, shapes: Shapes, settings: NetworkSettings) -> None:
        super().__init__()
        self.stem = make_stem(shapes, settings, relu)
        widths = [self.stem.width, *settings.architecture.hidden]
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([Linear(inputs, outputs), nn.LayerNorm(outputs), relu()])
        self.width = widths[-1]
        self._frames = [index for index, shape in enumerate(shapes) if is_frame(shape)]
        for index in self._frames:
            background = torch.zeros(1, *shapes[index]).contiguous(memory_format=torch.channels_last)
            self.register_buffer(f"background{index}", background)
            self.register_buffer(f"contrast{index}", torch.full_like(background, _CONTRAST))

    def set_background(self, inputs: Sequence[torch.Tensor]) -> None:
        """Take the mean of a batch for what does not change, so that what does stands out."""
        for index in self._frames:
            self.get_buffer(f"background{index}").copy_(inputs[index].mean(dim=0))

    def hide(self, index: int, pixels: torch.Tensor) -> None:
        """From now on, see nothing of input `index` where `pixels`, [h, w], is true."""
        self.get_buffer(f"contrast{index}").copy_(_CONTRAST * ~pixels)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        parts = list(inputs)
        for index in self._frames:
            background, contrast = (self.get_buffer(f"{name}{index}") for name in ("background", "contrast"))
            parts[index] = (parts[index] - background).mul_(contrast)
        hidden: torch.Tensor = self.layers(self.stem(parts))
        return hidden


class Heads(NamedTuple):
    q: torch.Tensor
    """[B, K]: each action's intrinsic return."""
    value: torch.Tensor
    """[B]: the extrinsic return of good play."""
    logits: torch.Tensor
    """[B, K]: the policy."""
    count_logits: torch.Tensor
    """[B, REWARD_COUNTS]: a guess at the count of rewards so far."""


class Network(nn.Module):
    """Each head has a term for each count of rewards, since a key turns the best way round.

    The policy goes by a guess at that count, so that acting needs nothing but the observation.
    """

    def __init__(self, shapes: Shapes, actions: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, settings)
        self._widths = [1 + actions, 1, actions]
        self.head = Output(self.encoder.width, REWARD_COUNTS + (1 + REWARD_COUNTS) * sum(self._widths))
        # Until there is a reward, all values are then exactly 0, and nothing is learned from their noise.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Sequence[torch.Tensor], reward_count: torch.Tensor) -> Heads:
        outputs = self.head(self.encoder(inputs))
        count_logits, terms = outputs.split([REWARD_COUNTS, outputs.shape[1] - REWARD_COUNTS], dim=1)
        known = nn.functional.one_hot(reward_count.clamp(max=REWARD_COUNTS - 1), REWARD_COUNTS).float()
        # The first term is shared by all counts.
        shares = torch.stack([known, count_logits.detach().softmax(dim=1)], dim=1)
        shares = nn.functional.pad(shares, (1, 0), value=1.0)
        with torch.autocast(outputs.device.type, enabled=False):
            by_known, by_guess = torch.bmm(shares, terms.unflatten(1, (1 + REWARD_COUNTS, -1))).unbind(1)
        q, value, _ = (_VALUE_SCALE * by_known).split(self._widths, dim=1)
        return Heads(duel(q[:, :1], q[:, 1:]), value[:, 0], by_guess[:, -self._widths[2] :], count_logits)
