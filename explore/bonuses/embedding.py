"""Observations as short vectors: learned by inverse dynamics, or fixed and random."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field
from torch import nn

from explore.core.arrays import NumpyArray, Tree, moved, to_tensor
from explore.core.bonus import Bonus, Reads
from explore.core.options import Count, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.state import Saved, Stateful
from explore.core.transitions import Batch
from explore.kernels.compiler import kernel
from explore.networks.layers import (
    SMALL_CONVS,
    Conv,
    RandomReduction,
    Stem,
    in_chunks,
    is_frame,
    mlp,
)
from explore.networks.statistics import Standardiser
from explore.networks.training import TRAINER_STATE, BatchSize, Epochs, Trainer, split_evenly
from explore.spaces import Categories, Codec, Features
from explore.spaces.features import UserEncoder, fixed_features

Packed = Sequence[torch.Tensor]


def shared_starts(obs: Packed, next_obs: Packed, env: NumpyArray) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows of `obs` that are new, and each row's place among all of `next_obs` followed by those.

    Rows are on the CPU, and in order of time within each env.
    """
    rows, by_env = len(env), np.argsort(env, kind="stable")
    previous = np.full(rows, -1)
    previous[by_env[1:]] = by_env[:-1]
    for starts, ends in zip(obs, next_obs, strict=True):
        _drop_unequal(previous, _bytes(starts), _bytes(ends))
    new = np.flatnonzero(previous < 0)
    previous[new] = rows + np.arange(len(new))
    return torch.from_numpy(new), torch.from_numpy(previous)


def at_starts(
    function: Callable[[Packed], torch.Tensor],
    obs: Packed,
    next_obs: Packed,
    env: NumpyArray,
    at_ends: torch.Tensor,
) -> torch.Tensor:
    """`function(obs)`, given `at_ends = function(next_obs)`. Looking for equal states would make a GPU wait."""
    if not at_ends.is_cpu:
        return function(obs)
    new, place = shared_starts(obs, next_obs, env)
    return torch.cat([at_ends, function([starts[new] for starts in obs])])[place]


def _bytes(tensor: torch.Tensor) -> NumpyArray:
    return np.ascontiguousarray(tensor.numpy()).reshape(len(tensor), -1).view(np.uint8)


@kernel
def _drop_unequal(previous: NumpyArray, starts: NumpyArray, ends: NumpyArray) -> None:
    for row in range(len(previous)):
        if previous[row] >= 0:
            start = starts[row]
            end = ends[previous[row]]
            difference = np.uint8(0)
            for index in range(len(start)):
                difference |= start[index] ^ end[index]
            if difference:
                previous[row] = -1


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
        self.width = width or usual_widths[self.has_frames]
        convs = SMALL_CONVS if codec.has_format_3_defaults else _CONVS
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
            widths = leaf.choices if isinstance(leaf, Categories) else [leaf.width]
            self._entries += [(int(columns), one_hot) for columns in widths]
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


_RUN = 16  # consecutive steps that stay together in a minibatch of frames, to share their embeddings


class PackedSteps(NamedTuple):
    """Rows as the networks take them."""

    obs: Packed
    action: torch.Tensor
    next_obs: Packed

    @classmethod
    def of_columns(cls, columns: Packed) -> "PackedSteps":
        """From the trainer's buffer, whose last column is each row's env."""
        leaves = len(columns) // 2 - 1
        return cls(columns[:leaves], columns[leaves], columns[leaves + 1 : -1])


class EmbeddedBonus(Bonus):
    """Trains φ to tell a from φ(s) and φ(s′), so that it keeps what actions change and can ignore the rest.

    Args:
        width: the length of φ.
        learning_rate: Adam's. By default 1e-4 with frames, otherwise 1e-3.
        precision: "bf16" runs hidden layers in bfloat16, as a faster approximation.
        encoder: a module to use as the first part of φ. A copy is trained.
        batch_size, epochs, buffer_size: as for `Trainer`.
    """

    name: ClassVar[str]
    """Of its losses and its random stream."""
    usual_widths: ClassVar[tuple[int, int]] = (64, 288)
    """Without frames, and with."""
    forward_loss_trains_embedding = False
    """If so, that keeps φ small, and it is not normalised."""
    normalize_by_default = tensors = True
    stateful: ClassVar[Saved] = (*TRAINER_STATE, "embedding", "inverse_model")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        width: Annotated[Width, Field(ge=2)] | None = None,
        learning_rate: Weight | None = None,
        precision: str = "fp32",
        encoder: nn.Module | None = None,
        batch_size: BatchSize = 256,
        epochs: Epochs = 1,
        buffer_size: Count = 32_768,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=math.inf, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        self.action_features = Features(self.actions, self.device, centred=True)
        self.forward_loss_trains_embedding &= self.observations.has_format_3_defaults
        layer_norm = not self.forward_loss_trains_embedding
        with seeded_weights(self.seed, self.name):
            self.embedding = Embedding(
                self.observations, self.device, width, self.usual_widths, encoder, layer_norm
            )
            self.width = self.embedding.width
            self.inverse_model = InverseModel(self.width, self.actions)
            networks = nn.ModuleList([self.embedding.network, self.inverse_model, *self.more_networks()])
        default_rate = 1e-4 if self.embedding.has_frames else 1e-3
        self.learning_rate = default_rate if learning_rate is None else learning_rate
        self.trainer = Trainer(
            self, networks, self.learning_rate, batch_size, epochs, buffer_size, precision=precision
        )

    def more_networks(self) -> list[nn.Module]:
        """Hook: build whatever else `losses` trains."""
        return []

    def pack(self, batch: Batch, keep: bool) -> PackedSteps:
        """With `keep`, the next `update` fits on these rows."""
        obs, next_obs = self.embedding.pack(batch.obs), self.embedding.pack(batch.next_obs)
        [action] = self.action_features(batch.action)
        if keep:
            self.trainer.buffer.add([*obs, action, *next_obs, to_tensor(batch.env, self.device)])
        return PackedSteps(obs, action, next_obs)

    def embed(self, packed: Packed) -> torch.Tensor:
        with self.trainer.computing():
            return in_chunks(lambda chunk: [self.embedding(chunk)], packed)[0]

    def embed_both(self, obs: Packed, next_obs: Packed, env: NumpyArray) -> tuple[torch.Tensor, torch.Tensor]:
        after = self.embed(next_obs)
        return at_starts(self.embed, obs, next_obs, env, after), after

    def update(self) -> dict[str, float]:
        for rows in self.trainer.new_rows():
            self.embedding.add_statistics(PackedSteps.of_columns(rows).next_obs)
        return self.trainer.fit(self.losses, self._in_runs() if self.embedding.shares_successors else None)

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        obs, action, next_obs = PackedSteps.of_columns(rows)
        before, after = self.embedding.pairs(obs, next_obs)
        return self.embedded_losses(before, action, after)

    def embedded_losses(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        return {f"{self.name}_inverse": self.inverse_model.loss(before, after, action)}

    def _in_runs(self) -> Iterator[list[torch.Tensor]]:
        trainer, env = self.trainer, self.trainer.buffer.rows()[-1]
        runs = np.array_split(np.argsort(env.numpy(), kind="stable"), math.ceil(len(env) / _RUN))
        for _ in range(trainer.epochs):
            order = np.concatenate([runs[i] for i in trainer.random.permutation(len(runs))])
            yield from map(trainer.buffer.take, split_evenly(order, trainer.batch_size))


class FixedEncoder(Stateful):
    """Each image (its stack, at 42×42) and a wide vector become 64 random features. A short vector passes as it is.

    The user's `encoder`, if there is one, comes first.
    """

    stateful = ("features", "reduce")

    def __init__(self, codec: Codec, device: torch.device, encoder: nn.Module | None) -> None:
        self.features = fixed_features(codec, device, encoder, side=42, newest=False)
        self.reduce = RandomReduction(self.features.shapes, SMALL_CONVS).to(device)
        self.width = self.reduce.width

    def __call__(self, obs: Tree) -> torch.Tensor:
        return self._encode(self.features.pack(obs))

    def both(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Of each row's obs and next_obs."""
        obs, next_obs = self.features.pack(batch.obs), self.features.pack(batch.next_obs)
        after = self._encode(next_obs)
        return at_starts(self._encode, obs, next_obs, batch.env, after), after

    def _encode(self, packed: Packed) -> torch.Tensor:
        return in_chunks(lambda chunk: [self.reduce(self.features.unpack(chunk))], packed)[0]
