"""Pseudo-counts from any density model."""

import copy
import math
from typing import Any

import numpy as np
from gymnasium import Space

from explore.arrays import Array, NumpyArray, Tree, map_tree, same_kind, to_numpy
from explore.bonuses.counting import CountingBonus
from explore.errors import InputError, number
from explore.models.density import DensityModel, pseudo_counts
from explore.modes import in_default_modes
from explore.spaces import Categories

_MOST_ACTIONS = 64


class DensityBonus(CountingBonus):
    """b = 1/√(N̂ + 0.01), and 0 where the prediction gain is not positive (Bellemare et al. 2016).

    State-action pairs are counted by one copy of the model per action.

    Args:
        gain_decay: c of Ostrovski et al. 2017. The gain of a model's n-th step is scaled by c/√n,
            for models whose learning does not slow down by itself.
    """

    default_beta = 0.05
    offset = 0.01
    stateful = ("models", "steps_learned")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gain_decay: float | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.gain_decay = None if gain_decay is None else number("gain_decay", gain_decay, low=0)

    def use(self, model: DensityModel) -> None:
        """Subclasses call this once, with the model to count by."""
        copies = self._action_count() if self.state_action else 1
        shared = {
            id(part): part for part in (self.observations, *self.observations.leaves)
        }  # and their ranges
        self.models = [copy.deepcopy(model, dict(shared)) for _ in range(copies)]
        self.steps_learned = [0] * copies

    def visits(self, obs: Tree, action: Tree, record: bool) -> NumpyArray:
        gain, log_after = self._gains(obs, action, record)
        return pseudo_counts(gain, log_after)

    @in_default_modes
    def pseudo_count_total(self, obs: Tree, action: Tree = None, *, log: bool = False) -> Array:
        """n̂ = N̂/ρ, the number of steps that the model acts as if it had seen. Changes nothing. Returns [B].

        For images n̂ is beyond float32, so ask for its `log`.
        """
        obs, action, model = self._checked_query(obs, action)
        gain, log_after = self._gains(obs, action, record=False)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            # n̂ = (1 − ρ′)/(ρ′ − ρ), in a form that holds at ρ = 0 too.
            log_total = np.log(np.abs(np.expm1(log_after))) - log_after - np.log(-np.expm1(-gain))
            log_total = np.where(gain > 0, log_total, np.inf)
            return same_kind((log_total if log else np.exp(log_total)).astype(np.float32), model)

    def _gains(self, obs: Tree, action: Tree, record: bool) -> tuple[NumpyArray, NumpyArray]:
        """The prediction gain and log ρ′ of each row, from the model that its action chooses."""
        arrays = self.observations.split(obs)
        obs = self.observations.join(arrays if self.tensors else [to_numpy(array) for array in arrays])
        if action is None:
            return self._model_gains(0, obs, record)
        chosen = self._action_index(action)
        gain, log_after = np.empty((2, len(chosen)))
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            part = map_tree(lambda array, rows=rows: array[rows], obs)
            gain[rows], log_after[rows] = self._model_gains(index, part, record)
        return gain, log_after

    def _model_gains(self, index: int, obs: Tree, record: bool) -> tuple[NumpyArray, NumpyArray]:
        model = self.models[index]
        before, after = (
            to_numpy(logs).astype(float) for logs in (model.learn if record else model.query)(obs)
        )
        if not ((before <= 1e-6).all() and (after <= 1e-6).all()):
            raise InputError(f"{type(model).__name__} gave NaN or a positive number as a log probability.")
        with np.errstate(invalid="ignore"):
            gain = after - before
        if self.gain_decay is not None:
            gain *= self.gain_decay / np.sqrt(self.steps_learned[index] + 1 + np.arange(len(gain)) * record)
        self.steps_learned[index] += len(gain) * record
        return gain, after

    def _action_count(self) -> int:
        leaves = [leaf for leaf in self.actions.leaves if isinstance(leaf, Categories)]
        self._choices = [int(choices) for leaf in leaves for choices in leaf.choices]
        if len(leaves) < len(self.actions.leaves) or math.prod(self._choices) > _MOST_ACTIONS:
            raise InputError(
                f"state_action=True keeps a density model per action, so it needs at most {_MOST_ACTIONS} "
                f"discrete actions, not {self.action_space}. count and simhash take any action space."
            )
        return math.prod(self._choices)

    def _action_index(self, action: Tree) -> NumpyArray:
        arrays = zip(self.actions.leaves, self.actions.split(action), strict=True)
        digits = np.hstack([to_numpy(array).reshape(-1, leaf.size) - leaf.low for leaf, array in arrays])
        return np.asarray(np.ravel_multi_index(tuple(digits.astype(int).T), self._choices))


class PseudoCount(DensityBonus):
    """Pseudo-counts from your own density model. Default beta: 0.05.

    Args:
        model: an `explore.DensityModel`, which is given NumPy batches. A copy is trained.
    """

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], *, model: DensityModel, **common: Any
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        if not isinstance(model, DensityModel):
            raise InputError(f"model must be an explore.DensityModel, not {model!r}.")
        self.use(model)
