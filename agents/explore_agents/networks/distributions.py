"""Action distributions. Sampling is in NumPy, where a few numbers cost far less than in torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.spaces import Categories, Codec, Numbers
from explore.spaces.codec import READING
from explore_agents.choice import gaussian_noise

_NEVER = -1e9  # a logit of −∞ would make the entropy NaN
_NO_LIMIT = (
    1e9  # half of a range. MuJoCo writes ±1e10 for an actuator with none, and others float32's largest
)


class ActionDistribution(nn.Module, ABC):
    """A distribution over actions, set by `width` network outputs."""

    width: int

    @abstractmethod
    def sample(self, outputs: NumpyArray, rng: np.random.Generator | None) -> NumpyArray:
        """[B, width] to [B, size] actions; with no generator, the most likely."""

    def sampler(self) -> Callable[[NumpyArray, np.random.Generator], NumpyArray]:
        """`sample`, for as long as the weights stay as they are."""
        return self.sample

    def penalties(self, mask: NumpyArray) -> NumpyArray:
        raise NotImplementedError("Only discrete actions have masks.")

    @abstractmethod
    def to_env(self, actions: NumpyArray) -> NumpyArray:
        """Sampled actions, in the env's space."""

    @abstractmethod
    def best(self, outputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """The most likely actions in the env's space, in torch alone."""

    @abstractmethod
    def forward(self, outputs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The log probability of each action, [B], and the mean entropy."""


class Categorical(ActionDistribution):
    """One independent softmax for each entry of a Discrete, MultiDiscrete or MultiBinary action."""

    padding: torch.Tensor

    def __init__(self, leaf: Categories) -> None:
        super().__init__()
        self._leaf = leaf
        # Entries with fewer choices are padded with logits that can never win.
        is_choice = np.arange(leaf.choices.max()) < leaf.choices[:, None]
        self._padding = np.where(is_choice, 0, _NEVER).astype(np.float32)
        self.register_buffer("padding", torch.tensor(self._padding), persistent=False)
        self.width = self._padding.size

    def penalties(self, mask: NumpyArray) -> NumpyArray:
        """What to add to the outputs, [B, width], so that only the actions in `mask` are ever drawn."""
        penalties = np.zeros((len(mask), self.width), np.float32)
        penalties[:, self._padding.ravel() == 0] = np.where(mask, 0, _NEVER)
        return penalties

    def sample(self, outputs: NumpyArray, rng: np.random.Generator | None) -> NumpyArray:
        logits = outputs.reshape(-1, *self._padding.shape) + self._padding
        return np.asarray((logits if rng is None else logits + rng.gumbel(size=logits.shape)).argmax(-1))

    def to_env(self, actions: NumpyArray) -> NumpyArray:
        return np.asarray(actions + self._leaf.low, self._leaf.dtype).reshape(-1, *self._leaf.shape)

    def best(self, outputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        if mask is not None:
            columns = np.cumsum(self._padding.ravel() == 0) - 1
            outputs = outputs.where(mask[:, to_tensor(columns)], _NEVER)
        choices = (outputs.view(-1, *self.padding.shape) + self.padding).argmax(-1)
        return self._leaf.tensor(choices + to_tensor(self._leaf.low)).reshape(-1, *self._leaf.shape)

    def forward(self, outputs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        log_probs = (outputs.view(-1, *self.padding.shape) + self.padding).log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum() / len(outputs)
        return log_probs.gather(-1, actions[..., None]).sum((1, 2)), entropy


class Gaussian(ActionDistribution):
    """A normal with a learned deviation per entry, in units where a bounded range is [−1, 1].

    The env gets the action clipped to its bounds; the probability is that of the unclipped one.
    """

    def __init__(self, leaf: Numbers, bounded: NumpyArray) -> None:
        super().__init__()
        self._leaf, self.width = leaf, leaf.size
        low, high = np.where(bounded, leaf.low, -1.0), np.where(bounded, leaf.high, 1.0)
        self._centre, self._radius = np.array([(low + high) / 2, (high - low) / 2], np.float32)
        self.log_std = nn.Parameter(torch.zeros(leaf.size))

    def sample(self, outputs: NumpyArray, rng: np.random.Generator | None) -> NumpyArray:
        return outputs if rng is None else self.sampler()(outputs, rng)

    @property
    def deviation(self) -> NumpyArray:
        """Each reading waits for a GPU."""
        return np.asarray(np.exp(to_numpy(self.log_std)))

    def sampler(self) -> Callable[[NumpyArray, np.random.Generator], NumpyArray]:
        deviation = self.deviation
        return lambda outputs, rng: gaussian_noise(outputs, deviation, rng)

    def to_env(self, actions: NumpyArray) -> NumpyArray:
        leaf = self._leaf
        scaled = (self._centre + self._radius * actions).astype(leaf.dtype)
        return np.asarray(scaled.clip(leaf.low, leaf.high)).reshape(-1, *leaf.shape)

    def best(self, outputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        centre, radius, low, high = map(
            to_tensor, (self._centre, self._radius, self._leaf.low, self._leaf.high)
        )
        return self._leaf.tensor(centre + radius * outputs).clamp(low, high).reshape(-1, *self._leaf.shape)

    def forward(self, outputs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        log_normaliser = self.log_std.sum() + self.width * math.log(2 * math.pi) / 2
        distances = ((actions - outputs) * (-self.log_std).exp()).square().sum(1)
        return -distances / 2 - log_normaliser, log_normaliser + self.width / 2


class PinkNoise:
    """Standard normal noise, [N, width], that holds a direction on every time scale up to 512 steps.

    White noise averages out before a body has gone anywhere (Eberhard et al. 2023). This is Voss's sum of ten
    white noises, each redrawn half as often as the last.
    """

    def __init__(self, envs: int, width: int) -> None:
        self._octaves = np.zeros((10, envs, width), np.float32)
        self._rates = 0.5 ** np.arange(len(self._octaves))[:, None]

    def draw(self, first: NumpyArray, rng: np.random.Generator) -> NumpyArray:
        """The next step's. It starts afresh in the envs whose episodes do."""
        octaves = self._octaves
        due = (rng.random(octaves.shape[:2]) < self._rates) | first
        octaves[due] = rng.standard_normal((np.count_nonzero(due), octaves.shape[2]), np.float32)
        return np.asarray(octaves.sum(axis=0) / math.sqrt(len(octaves)))


def distribution_for(action_space: Space[Any], reading: int = READING) -> ActionDistribution:
    leaf = Codec(action_space, layout="vector", role="action").leaves[0]
    if isinstance(leaf, Categories) and not leaf.path:
        return Categorical(leaf)
    if isinstance(leaf, Numbers) and not leaf.path and leaf.dtype.kind == "f":
        is_limited = leaf.high.astype(float) / 2 - leaf.low.astype(float) / 2 < _NO_LIMIT
        return Gaussian(leaf, is_limited if reading > 3 else leaf.bounded)
    raise InputError(
        f"PPO cannot act in {action_space}. Supported: Discrete, MultiDiscrete, MultiBinary, float Box."
    )
