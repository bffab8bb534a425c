"""The contract that every bonus keeps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.arrays import Array, NumpyArray, Tree, resolve_device, to_numpy
from explore.errors import InputError, integer
from explore.spaces import Codec, Layout
from explore.state import State, Stateful
from explore.transitions import Batch, Transitions


class Bonus(Stateful):
    """An exploration bonus. Callers use `observe`, `update` and `score`.

    To write one, define `reward`; add `visit` if it remembers, `update` if it fits a model,
    and name in `stateful` the attributes to save. Input checks, invalid rows and the
    choice between NumPy and torch are handled here.

    Args:
        observation_space, action_space: those of one env.
        seed: fixes every random choice.
        device: "auto", "cpu", "cuda" or "cuda:N".
        keys: the entries of a Dict observation to use.
        layout: how to read an image, where the guess from its shape is wrong.
    """

    default_beta: float = 0.1
    """The coefficient that wrappers and agents use unless given one."""
    normalize_by_default: bool = False
    """Whether wrappers and agents divide the bonus by the running deviation of its discounted sum."""
    normalized: bool = False
    """Whether the bonus already divides itself by a running scale."""
    episodic: bool = False
    """Whether the bonus depends on the episode so far. If so, `score` refuses."""
    lifelong: bool = False
    """Whether an episodic bonus also has memory that `observe` carries across envs and episodes."""
    rescorable: bool = True
    """Whether `score` is cheap enough for DQN to call on every minibatch."""
    tensors: bool = False
    """Whether hooks are given tensors on `self.device`, and not NumPy arrays."""
    counts_states: bool = False
    """Whether `pseudo_count(obs)` answers, which probes need."""
    last_counts: NumpyArray | None = None
    """Count family: the visits that each valid row of the latest `observe` had before it."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        seed: int = 0,
        device: str | torch.device = "auto",
        keys: Sequence[str] | None = None,
        layout: Layout = None,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.seed = integer("seed", seed, low=0)
        self.device = resolve_device(device)
        self.observations = Codec(observation_space, keys=keys, layout=layout)
        self.actions = Codec(action_space, layout="vector", role="action")

    def observe(self, steps: Transitions) -> Array:
        """Pay for `steps` and remember them. Give every step exactly once, in order. Returns [T, N]."""
        self.last_counts = None
        return self._pay(self.visit, steps)

    def score(self, steps: Transitions) -> Array:
        """What `observe` would pay each row alone. Changes nothing. Returns [T, N]."""
        if self.episodic:
            raise InputError(
                f"{type(self).__name__} is episodic: a step has no score apart from its episode."
            )
        return self._pay(self.reward, steps)

    def update(self) -> dict[str, float]:
        """Fit on what was observed since the last update. Returns losses by name."""
        return {}

    def reward(self, batch: Batch) -> Array:
        """Hook: [B], what each row would be paid alone. Must change nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(batch).")

    def visit(self, batch: Batch) -> Array:
        """Hook: pay for the rows in order and remember them. Returns [B]."""
        return self.reward(batch)

    def gauges(self) -> dict[str, float]:
        """Hook: values for TensorBoard, by tag."""
        return {}

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        """Hook: pictures for TensorBoard of how the bonus sees a batch of observations, each [B, h, w] by tag."""
        return {}

    def identity(self) -> dict[str, Any]:
        """Hook: the settings that a saved state must share with this bonus to be loaded into it."""
        return {"bonus": type(self).__name__, "observations": self.observations.describe()}

    def state_dict(self) -> State:
        return {"identity": self.identity(), **super().state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a saved state. One that does not fit is refused, and nothing changes."""
        saved = state.get("identity", {})
        for name, value in self.identity().items():
            if saved.get(name) != value:
                raise InputError(f"That state has {name} = {saved.get(name)}, but this bonus has {value}.")
        before = super().state_dict()
        try:
            super().load_state_dict(state)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            super().load_state_dict(before)
            raise InputError(f"That state does not fit this {type(self).__name__}: {error!r}") from error

    def _pay(self, hook: Callable[[Batch], Array], steps: Transitions) -> Array:
        batch = Batch(steps, self.observations, self.actions, self.device if self.tensors else None)
        rewards = to_numpy(hook(batch)) if len(batch) else np.zeros(0)
        if rewards.shape != (len(batch),):
            raise InputError(f"{type(self).__name__} paid shape {rewards.shape} for {len(batch)} rows.")
        if not np.isfinite(rewards).all():
            raise InputError(f"{type(self).__name__} paid NaN or infinity.")
        return batch.spread(rewards)
