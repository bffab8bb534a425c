"""One encoder, under the Q head that explores and the policy that is evaluated."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import limit_weights
from explore.core.state import Stateful
from explore.networks.layers import Linear, Output, is_frame
from explore_agents.choice import boltzmann
from explore_agents.core.deep import DeepPolicy
from explore_agents.core.masks import masked
from explore_agents.core.policy import Situation
from explore_agents.dqn_sil.settings import FIXED
from explore_agents.maths import duel
from explore_agents.networks.encoders import NetworkSettings, Shapes, make_stem, relu
from explore_agents.replay.formats import ShrunkFormat


class Encoder(nn.Module):
    """The tensors of `Features` to [B, width], with LayerNorm. Frames are taken relative to a background."""

    def __init__(self, shapes: Shapes, settings: NetworkSettings) -> None:
        super().__init__()
        self.stem = make_stem(shapes, settings, relu)
        widths = [self.stem.width, *settings.architecture.hidden]
        limit_weights(sum(map(math.prod, itertools.pairwise(widths))), "hidden")
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([Linear(inputs, outputs), nn.LayerNorm(outputs), relu()])
        self.width = widths[-1]
        self._frames = [index for index, shape in enumerate(shapes) if is_frame(shape)]
        for index in self._frames:
            background = torch.zeros(1, *shapes[index]).contiguous(memory_format=torch.channels_last)
            self.register_buffer(f"background{index}", background)
            self.register_buffer(f"contrast{index}", torch.full_like(background, FIXED.contrast))

    def set_background(self, inputs: Sequence[torch.Tensor]) -> None:
        """Take the mean of a batch for what does not change, so that what does stands out."""
        for index in self._frames:
            self.get_buffer(f"background{index}").copy_(inputs[index].mean(dim=0))

    def hide(self, index: int, pixels: torch.Tensor) -> None:
        """From now on, see nothing of input `index` where `pixels`, [h, w], is true."""
        self.get_buffer(f"contrast{index}").copy_(FIXED.contrast * ~pixels)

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
    """[B]: the policy's extrinsic return."""
    advantages: torch.Tensor
    """[B, K]: how much each action adds to that, up to a constant."""
    logits: torch.Tensor
    """[B, K]: the policy."""
    count_logits: torch.Tensor
    """[B, FIXED.reward_counts]: a guess at the count of rewards so far."""


class Network(nn.Module):
    """Each head has a term for each count of rewards, since a key turns the best way round.

    The policy goes by a guess at that count, so that acting needs nothing but the observation.
    """

    def __init__(self, shapes: Shapes, actions: int, settings: NetworkSettings) -> None:
        super().__init__()
        counts = FIXED.reward_counts
        self.encoder = Encoder(shapes, settings)
        self._widths = [1 + actions, 1, actions, actions]
        self.head = Output(self.encoder.width, counts + (1 + counts) * sum(self._widths[:-1]))
        self.advantage_head = Output(self.encoder.width, (1 + counts) * actions)
        # Until there is a reward, all values are then exactly 0, and nothing is learned from their noise.
        for weights in (*self.head.parameters(), *self.advantage_head.parameters()):
            nn.init.zeros_(weights)

    def forward(self, inputs: Sequence[torch.Tensor], reward_count: torch.Tensor) -> Heads:
        counts = FIXED.reward_counts
        hidden = self.encoder(inputs)
        outputs = self.head(hidden)
        count_logits, terms = outputs.split([counts, outputs.shape[1] - counts], dim=1)
        terms = torch.cat(
            [each.unflatten(1, (1 + counts, -1)) for each in (terms, self.advantage_head(hidden))], dim=2
        )
        known = nn.functional.one_hot(reward_count.clamp(max=counts - 1), counts).float()
        # The first term is shared by all counts.
        shares = torch.stack([known, count_logits.detach().softmax(dim=1)], dim=1)
        shares = nn.functional.pad(shares, (1, 0), value=1.0)
        with torch.autocast(outputs.device.type, enabled=False):
            by_known, by_guess = torch.bmm(shares, terms).unbind(1)
        q, value, _, advantages = (FIXED.value_scale * by_known).split(self._widths, dim=1)
        logits = by_guess.split(self._widths, dim=1)[2]
        return Heads(duel(q[:, :1], q[:, 1:]), value[:, 0], advantages, logits, count_logits)


class LivesDisplay(Stateful):
    """Those pixels whose variance is mostly explained by the number of lives lost.

    A network that sees them learns a trajectory that was found with five lives left for five lives alone.
    """

    stateful = ("counts", "sums", "squares")

    def __init__(self, envs: int, shape: tuple[int, ...]) -> None:
        self.counts = np.zeros(FIXED.most_lives)
        self.sums, self.squares = np.zeros((FIXED.most_lives, *shape)), np.zeros(shape)
        self._lost = np.zeros(envs, np.int64)

    @property
    def settled(self) -> bool:
        return bool(self.counts.sum() >= FIXED.lives_frames)

    def add(self, frames: NumpyArray, first: NumpyArray, life_lost: NumpyArray) -> None:
        """Note a frame of each env, and the step that led to it."""
        self._lost = np.minimum(self._lost * ~first + life_lost, FIXED.most_lives - 1)
        groups = np.eye(FIXED.most_lives)[self._lost]
        pixels = frames.astype(float)
        self.counts += groups.sum(axis=0)
        self.sums += np.tensordot(groups, pixels, axes=(0, 0))
        self.squares += np.square(pixels).sum(axis=0)

    def pixels(self) -> NumpyArray:
        """A mask, shaped as a frame is."""
        of_the_mean = np.square(self.sums.sum(axis=0)) / max(self.counts.sum(), 1)
        between = np.tensordot(1 / self.counts.clip(1), np.square(self.sums), axes=1) - of_the_mean
        total = self.squares - of_the_mean
        return np.asarray(between > FIXED.lives_explained * total + 1)  # the 1 is for rounding


class ImitationPolicy(DeepPolicy):
    """The policy head alone. It goes by its own guess at the count of rewards."""

    def __init__(
        self,
        format: ShrunkFormat,
        model: Network,
        temperature: float,
        first_action: int,
        mask_width: int | None,
    ) -> None:
        super().__init__(format.codec, mask_width)
        self.format = format
        self.model = model
        self.temperature = temperature
        self.first_action = first_action

    def outputs(self, obs: Tree, memory: torch.Tensor | None = None) -> tuple[torch.Tensor, None]:
        inputs = self.format.inputs(self.format.to_stacks(obs))
        unused_counts = inputs[0].new_zeros(inputs[0].shape[0], dtype=torch.int64)
        return self.model(inputs, unused_counts).logits, None

    @torch.no_grad()
    def act_on_batch(
        self, obs: Tree, state: None, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, None]:
        logits = masked(to_numpy(self.outputs(obs)[0]), situation.mask)
        action = logits.argmax(axis=1) if rng is None else boltzmann(logits, self.temperature, rng)
        return action + self.first_action, None
