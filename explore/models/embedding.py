"""A learned embedding of observations, and the dynamics models that train it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from explore.core.arrays import Tree, moved
from explore.core.errors import integer
from explore.core.state import Stateful
from explore.models.moments import Standardiser
from explore.models.networks import SMALL_CONVS, WIDEST_LAYER, Conv, Stem, is_frame, mlp
from explore.models.successors import shared_starts
from explore.spaces import Categories, Codec, Features
from explore.spaces.features import UserEncoder

_CONVS = (Conv(32, 3, 2, padding=1),) * 4


class Embedding(Stateful):
    """φ: standardised observations (frame stacks at 42×42), or the user's encoder, to [B, width].

    With `layer_norm`, each row has mean 0 and variance 1, so that an inverse loss cannot inflate distances.
    """

    stateful = ("network", "standardise")

    def __init__(
        self,
        codec: Codec,
        device: torch.device,
        width: int | None,
        usual_widths: tuple[int, int],
        encoder: nn.Module | None,
        layer_norm: bool,
    ) -> None:
        self._codec, self._device = codec, device
        self._features = Features(codec, device, side=42) if encoder is None else None
        shapes = [] if self._features is None else self._features.shapes
        self.standardise = Standardiser(shapes, device)
        self.has_frames = any(is_frame(image.frame_shape(42, newest=False)) for image in codec.images)
        # Finding equal states would make a GPU wait, and costs a small network more than it saves.
        self.shares_successors = self.has_frames and device.type == "cpu"
        self.width = (
            usual_widths[self.has_frames] if width is None else integer("width", width, 2, WIDEST_LAYER)
        )
        convs = SMALL_CONVS if codec.reading > 2 else _CONVS
        stem = Stem(shapes, convs, nn.ELU) if encoder is None else UserEncoder(codec, encoder)
        hidden = [] if self.has_frames or encoder is not None else [128]
        layers = mlp([stem.width, *hidden, self.width], nn.ELU, last_gain=1.0)
        self.network = nn.Sequential(stem, layers)
        if layer_norm:
            self.network.append(nn.LayerNorm(self.width, elementwise_affine=False))

    def pack(self, obs: Tree) -> list[torch.Tensor]:
        if self._features is None:
            pairs = zip(self._codec.leaves, self._codec.split(obs), strict=True)
            return [moved(leaf.tensor(array), self._device) for leaf, array in pairs]
        return self._features.pack(obs)

    def add_statistics(self, packed: Sequence[torch.Tensor]) -> None:
        if self._features is not None:
            self.standardise.add(self._features.unpack(packed))

    def __call__(self, packed: Sequence[torch.Tensor]) -> torch.Tensor:
        inputs = packed if self._features is None else self.standardise(self._features.unpack(packed))
        embedded: torch.Tensor = self.network(inputs)
        return embedded

    def pairs(
        self, obs: Sequence[torch.Tensor], next_obs: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """φ(s) and φ(s′) of packed rows. Where a row starts in the state that the row above reached, that is reused."""
        if not self.shares_successors:
            return self(obs), self(next_obs)
        rows = len(obs[0])
        new, place = shared_starts(obs, next_obs, np.zeros(rows, int))
        embedded = self([torch.cat([ends, starts[new]]) for starts, ends in zip(obs, next_obs, strict=True)])
        return embedded[place], embedded[:rows]


class ForwardModel(nn.Sequential):
    """f(φ(s), a), a guess at φ(s′)."""

    def __init__(self, width: int, action_width: int) -> None:
        super().__init__(*mlp([width + action_width, 256, width], last_gain=1.0))

    def error(self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        """[B, width]. `action` is its `Features` vector."""
        predicted: torch.Tensor = self(torch.cat([before, action], dim=1))
        return predicted - after


class InverseModel(nn.Module):
    """The action between two embeddings: a softmax per discrete entry, and a mean per continuous one."""

    def __init__(self, width: int, actions: Codec) -> None:
        super().__init__()
        self._entries: list[tuple[int, bool]] = []  # columns, and whether they are one-hot
        for leaf in actions.flats:
            one_hot = isinstance(leaf, Categories)
            self._entries += [
                (int(n), one_hot) for n in (leaf.choices if isinstance(leaf, Categories) else [leaf.width])
            ]
        self.action_width = sum(columns for columns, _ in self._entries)
        self.layers = mlp([2 * width, 256, self.action_width], last_gain=0.1)

    def loss(self, before: torch.Tensor, after: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        """Cross-entropy or squared error, averaged over entries. `action` is its `Features` vector."""
        sizes = [columns for columns, _ in self._entries]
        outputs = self.layers(torch.cat([before, after], dim=1)).split(sizes, dim=1)
        losses = [
            (nn.functional.cross_entropy if one_hot else nn.functional.mse_loss)(output, target)
            for (_, one_hot), output, target in zip(
                self._entries, outputs, action.split(sizes, dim=1), strict=True
            )
        ]
        return torch.stack(losses).mean()
