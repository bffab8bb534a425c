"""Variational empowerment."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from pydantic import Field
from torch import nn

from explore.core.arrays import Array, Tree, to_tensor
from explore.core.bonus import Bonus, Reads
from explore.core.errors import InputError
from explore.core.options import Count, Weight, Width
from explore.core.seeding import seeded_weights
from explore.core.transitions import Batch
from explore.networks.layers import SMALL_CONVS, RandomReduction, in_chunks, mlp
from explore.networks.training import POOL_STATE, BatchSize, Epochs, Trainer
from explore.spaces import Categories, Features

_LOGIT_LIMIT = 1.5


def _bounded(logits: torch.Tensor) -> torch.Tensor:
    """An action that the source stops drawing gets no gradient, and would never come back."""
    return logits / (1 + logits.abs() / _LOGIT_LIMIT)


class Empowerment(Bonus):
    """b = ψ(s′), a bound in nats on how much K actions can tell of where they end (Mohamed and Rezende 2015).

    A source h draws the K actions, and a learned model rolls them out. A decoder q learns to read them
    from the end state, while h and ψ descend (log q − log h − ψ)². Default beta: 0.01.

    Args:
        horizon: K.
        hidden: the width of the networks.
        learning_rate: Adam's.
        batch_size, epochs, buffer_size, pool_size: as for `Trainer`, with 4 epochs by default.
    """

    default_beta = 0.01
    tensors = True
    stateful = (*POOL_STATE, "reduce", "networks")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        horizon: Annotated[Count, Field(le=1000)] = 3,
        hidden: Width = 128,
        learning_rate: Weight = 2e-3,
        batch_size: BatchSize = 128,
        epochs: Epochs | None = None,
        buffer_size: Count = 32_768,
        pool_size: Count = 100_000,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=10.0, frames=True)
        super().__init__(observation_space, action_space, reads=reads, **common)
        if not isinstance(action_space, Discrete):
            raise InputError(f"empowerment takes a Discrete action space, not {action_space}.")
        self.horizon = horizon
        self.hidden = hidden
        self._choices = int(action_space.n)
        self.features = Features(self.observations, self.device, side=42)
        self.action_features = Features(self.actions, self.device)
        # Categories are modelled as they are, and all else as numbers, through a fixed encoder if it is large.
        flats = self.observations.flats
        blocks = [int(n) for leaf in flats if isinstance(leaf, Categories) for n in leaf.choices]
        is_category = np.array([isinstance(leaf, Categories) for leaf in flats], bool)
        one_hot = is_category.repeat([leaf.width for leaf in flats])
        self._columns = [to_tensor(np.flatnonzero(part), self.device) for part in (one_hot, ~one_hot)]
        shapes = [*self.features.shapes[: len(self.observations.images)], (int((~one_hot).sum()),)]
        with seeded_weights(self.seed, "empowerment"):
            self.reduce = RandomReduction(shapes, SMALL_CONVS).to(self.device)
            width, sequence = sum(blocks) + self.reduce.width, self.horizon * self._choices
            self.model = OneStepModel(blocks, self.reduce.width, self._choices, self.hidden)
            self.source = mlp([width + sequence, self.hidden, self.hidden, self._choices], last_gain=0.01)
            self.decoder = mlp(
                [2 * width + sequence, self.hidden, self.hidden, self._choices], last_gain=0.01
            )
            self.psi = mlp([width, self.hidden, 1], last_gain=0.01)
        self.networks = nn.ModuleList([self.model, self.source, self.decoder, self.psi])
        # With fewer, the bound is so much tighter where the agent has been that it stays there.
        self.epochs = epochs or (4 if self.observations.reading > 4 else 1)
        self.trainer = Trainer(
            self, self.networks, learning_rate, batch_size, self.epochs, buffer_size, pool_size
        )

    def reward(self, batch: Batch) -> Array:
        return self._estimate(self._state(batch.next_obs))

    def visit(self, batch: Batch) -> Array:
        successor = self._state(batch.next_obs)
        self.trainer.buffer.add([self._state(batch.obs), *self.action_features(batch.action), successor])
        return self._estimate(successor)

    def update(self) -> dict[str, float]:
        return self.trainer.fit(self.losses)

    def losses(self, rows: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        start = rows[2]
        prefixes, actions, end = self._imagine(start)
        prior = _bounded(self._logits(self.source, start, prefixes))
        # By Bayes' rule q is h times a likelihood. Learning only that, q does not lag behind as h moves.
        posterior = prior.detach() + self._logits(self.decoder, torch.cat([start, end], dim=1), prefixes)
        log_h = (prior.log_softmax(dim=2) * actions).sum(dim=(0, 2))
        log_q = (posterior.log_softmax(dim=2) * actions).sum(dim=(0, 2))
        return {
            "empowerment_model": self.model.loss(*rows),
            "empowerment_decoder": -log_q.mean(),
            "empowerment_source": (log_q.detach() - log_h - self.psi(start)[:, 0]).square().mean(),
        }

    @torch.no_grad()
    def _imagine(self, start: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The actions before each step, [K, B, K·A]; the actions, [K, B, A]; and where the model ends up."""
        state = start
        so_far = start.new_zeros((len(start), self.horizon, self._choices))
        prefixes, actions = [], []
        for step in range(self.horizon):
            prefixes.append(so_far.flatten(1).clone())
            logits = _bounded(self.source(torch.cat([start, prefixes[-1]], dim=1)))
            actions.append(gumbel_choice(logits, self.trainer.random))
            so_far[:, step] = actions[-1]
            state = self.model.sample(state, actions[-1], self.trainer.random)
        return torch.stack(prefixes), torch.stack(actions), state

    def _logits(self, network: nn.Module, given: torch.Tensor, prefixes: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = network(torch.cat([given.expand(self.horizon, -1, -1), prefixes], dim=2))
        return logits

    def _estimate(self, state: torch.Tensor) -> torch.Tensor:
        """The bound can dip below 0, and empowerment cannot."""
        return in_chunks(lambda rows: [self.psi(rows[0])[:, 0].clamp(min=0)], [state])[0]

    def _state(self, obs: Tree) -> torch.Tensor:
        def encode(packed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            inputs = self.features.unpack(packed)
            vector = inputs.pop() if self.observations.flats else inputs[0].new_zeros((len(inputs[0]), 0))
            blocks, numbers = (vector.index_select(1, columns) for columns in self._columns)
            return [torch.cat([blocks, self.reduce([*inputs, numbers])], dim=1)]

        return in_chunks(encode, self.features.pack(obs))[0]


_LEAST_NOISE = 0.02


def gumbel_choice(logits: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """One draw from each row's softmax, one-hot."""
    noise = to_tensor(rng.gumbel(size=logits.shape).astype(np.float32), logits.device)
    return torch.zeros_like(logits).scatter_(1, (logits + noise).argmax(dim=1, keepdim=True), 1.0)


class OneStepModel(nn.Module):
    """P(s′ | s, a), for states made of one-hot blocks and then plain numbers.

    A block gets a softmax. A number gets a normal about its old value plus a learned change. Its noise has
    a floor, or the model's own small errors would tell every action apart.
    """

    def __init__(self, blocks: Sequence[int], numbers: int, actions: int, hidden: int) -> None:
        super().__init__()
        self._sizes = [*blocks, numbers]
        width = sum(blocks) + numbers
        self.layers = mlp([width + actions, hidden, hidden, width], last_gain=0.1)
        self.log_noise = nn.Parameter(torch.full((numbers,), -2.0))

    def loss(self, state: torch.Tensor, action: torch.Tensor, successor: torch.Tensor) -> torch.Tensor:
        """The negative log-likelihood, less its constant."""
        logits, mean, noise = self._predict(state, action)
        *blocks, numbers = successor.split(self._sizes, dim=1)
        loss = (((numbers - mean) / noise).square() / 2 + noise.log()).sum(dim=1).mean()
        return sum((nn.functional.cross_entropy(*pair) for pair in zip(logits, blocks, strict=True)), loss)

    def sample(self, state: torch.Tensor, action: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        logits, mean, noise = self._predict(state, action)
        numbers = mean + noise * to_tensor(rng.standard_normal(mean.shape, np.float32), mean.device)
        return torch.cat([*(gumbel_choice(block, rng) for block in logits), numbers], dim=1)

    def _predict(
        self, state: torch.Tensor, action: torch.Tensor
    ) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]:
        *logits, change = self.layers(torch.cat([state, action], dim=1)).split(self._sizes, dim=1)
        return logits, state.split(self._sizes, dim=1)[-1] + change, _LEAST_NOISE + self.log_noise.exp()
