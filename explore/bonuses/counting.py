"""What the count family shares: a bonus from visits, which a table or a density model counts."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, same_kind, to_numpy
from explore.core.bonus import Bonus, DeviceVisit
from explore.core.errors import InputError
from explore.core.modes import in_default_modes
from explore.core.options import Flag, Real, Weight
from explore.core.state import Stateful
from explore.core.transitions import Batch
from explore.kernels.count_table import CountSketch, CountTable
from explore.kernels.count_table_gpu import DeviceCounts
from explore.spaces import Categories


class DensityModel(Stateful, ABC):
    """A model of how probable each observation is, which learns from one at a time.

    Name in `stateful` the attributes to save.
    """

    @abstractmethod
    def learn(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        """Learn from a batch in order. Returns log ρ and log ρ′: [B], just before and just after each row."""

    @abstractmethod
    def query(self, obs: Tree) -> tuple[NumpyArray, NumpyArray]:
        """What `learn` would return for each row alone. Must change nothing."""


def pseudo_counts(gain: NumpyArray, log_after: NumpyArray) -> NumpyArray:
    """N̂ = ρ(1 − ρ′)/(ρ′ − ρ) = (1 − ρ′)/expm1(PG), from Bellemare et al. 2016, equation 2.

    `gain` is PG = log ρ′ − log ρ. Where it is not positive the model had nothing to learn, and N̂ is
    infinite. The second form never takes exp(log ρ), which underflows for any image.
    """
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        return np.where(gain > 0, np.abs(np.expm1(log_after)) / np.expm1(gain), np.inf)


Megabytes = Annotated[Real, Field(ge=0.001, le=64_000)]

_MOST_ACTIONS = 64
_ACTION_BINS = 8  # continuous actions never repeat


class Counter(ABC):
    offset: float
    """Added to the earlier visits, under the bonus's square root."""

    @abstractmethod
    def visits(self, states: Tree, action: Tree, record: bool) -> NumpyArray:
        """[B] earlier visits to each state, or pair. With `record`, each row is counted before the next."""

    def log_total(self, states: Tree, action: Tree) -> NumpyArray:
        raise InputError("Only a density model has a pseudo-count total: use cts, pixelcnn or PseudoCount.")

    def metrics(self) -> dict[str, float]:
        return {}

    def identity(self) -> dict[str, Any]:
        return {}


class KeyCounter(Counter):
    """Counts uint8 keys [B, n]: exactly, or in a sketch of fixed size whose counts may be too high."""

    offset = 1.0
    _table: CountTable | CountSketch | DeviceCounts

    def __init__(self, bonus: Bonus, sketch_megabytes: float | None) -> None:
        self._actions, self.sketch_megabytes = bonus.actions, sketch_megabytes
        self.table = CountTable() if sketch_megabytes is None else CountSketch(round(1e6 * sketch_megabytes))

    @property
    def table(self) -> CountTable | CountSketch:
        """On the host, to which it is brought back if need be."""
        if isinstance(self._table, DeviceCounts):
            self._table = self._table.to_table()
        return self._table

    @table.setter
    def table(self, table: CountTable | CountSketch) -> None:
        self._table = table

    def visits_on_device(self, keys: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """`visits` that records the valid rows. The table moves to their device, and stays until it is asked for."""
        if isinstance(self._table, CountTable):
            self._table = DeviceCounts(self._table, keys.device)
        assert isinstance(self._table, DeviceCounts)
        return self._table.add(keys, valid)

    def visits(self, states: Tree, action: Tree, record: bool) -> NumpyArray:
        if action is not None:
            states = np.concatenate([states, self._actions.key_bytes(action, _ACTION_BINS)], axis=1)
        return self.table.add(states) - 1 if record else self.table.get(states)

    def metrics(self) -> dict[str, float]:
        return {"coverage/keys": self._table.size, "memory/count_table_megabytes": self._table.nbytes / 1e6}

    def identity(self) -> dict[str, Any]:
        return {"sketch_megabytes": self.sketch_megabytes}


class DensityCounter(Counter):
    """Pseudo-counts from copies of `model`: one, or with `per_action` one for each (Bellemare et al. 2016).

    Args:
        gain_decay: c of Ostrovski et al. 2017. The gain of a model's n-th step is scaled by c/√n,
            for models whose learning does not slow down by itself.
    """

    offset = 0.01

    def __init__(self, bonus: Bonus, model: DensityModel, per_action: bool, gain_decay: float | None) -> None:
        self._observations, self._actions, self._tensors = bonus.observations, bonus.actions, bonus.tensors
        self.gain_decay = gain_decay
        copies = self._action_count() if per_action else 1
        # The copies go on sharing the bonus's reading of observations, whose ranges it measures.
        shared = {id(part): part for part in (bonus.observations, *bonus.observations.leaves)}
        self.models = [copy.deepcopy(model, dict(shared)) for _ in range(copies)]
        self.steps_learned = [0] * copies

    def visits(self, states: Tree, action: Tree, record: bool) -> NumpyArray:
        return pseudo_counts(*self._gains(states, action, record))

    def log_total(self, states: Tree, action: Tree) -> NumpyArray:
        """log n̂, with n̂ = (1 − ρ′)/(ρ′ − ρ), in a form that holds at ρ = 0 too."""
        gain, log_after = self._gains(states, action, record=False)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            log_total = np.log(np.abs(np.expm1(log_after))) - log_after - np.log(-np.expm1(-gain))
        return np.where(gain > 0, log_total, np.inf)

    def _gains(self, obs: Tree, action: Tree, record: bool) -> tuple[NumpyArray, NumpyArray]:
        """The prediction gain and log ρ′ of each row, from the model that its action chooses."""
        arrays = self._observations.split(obs)
        obs = self._observations.join(arrays if self._tensors else [to_numpy(array) for array in arrays])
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
        logs = model.learn(obs) if record else model.query(obs)
        before, after = (to_numpy(each).astype(float) for each in logs)
        if not ((before <= 1e-6).all() and (after <= 1e-6).all()):
            raise InputError(f"{type(model).__name__} gave NaN or a positive number as a log probability.")
        with np.errstate(invalid="ignore"):
            gain = after - before
        if self.gain_decay is not None:
            gain *= self.gain_decay / np.sqrt(self.steps_learned[index] + 1 + np.arange(len(gain)) * record)
        self.steps_learned[index] += len(gain) * record
        return gain, after

    def _action_count(self) -> int:
        leaves = [leaf for leaf in self._actions.leaves if isinstance(leaf, Categories)]
        self._choices = [int(choices) for leaf in leaves for choices in leaf.choices]
        if len(leaves) < len(self._actions.leaves) or math.prod(self._choices) > _MOST_ACTIONS:
            raise InputError(
                f"state_action=True keeps a density model per action, so it needs at most {_MOST_ACTIONS} "
                f"discrete actions, not {self._actions.space}. count and simhash take any action space."
            )
        return math.prod(self._choices)

    def _action_index(self, action: Tree) -> NumpyArray:
        arrays = zip(self._actions.leaves, self._actions.split(action), strict=True)
        digits = np.hstack([to_numpy(array).reshape(-1, leaf.size) - leaf.low for leaf, array in arrays])
        return np.asarray(np.ravel_multi_index(tuple(digits.astype(int).T), self._choices))


def inverse_root(counts: Any, offset: float) -> Any:
    """1/√(N + offset) as float32, of an array or a tensor."""
    if isinstance(counts, torch.Tensor):
        return 1 / (counts.float() + offset).sqrt()
    return 1 / np.sqrt(counts.astype(np.float32) + offset)


@functools.lru_cache(4096)
def _count_and_bonus(earlier: int) -> tuple[NumpyArray, float]:
    """The count is [1], and read-only since it is shared."""
    counts = np.broadcast_to(earlier, 1)
    return counts, inverse_root(counts, KeyCounter.offset).item()


class CountingBonus(Bonus):
    """b = 1/√(N + offset), where N is the number of earlier visits by the subclass's `counter`.

    Args:
        state_action: count the pair (obs, action) in place of the state reached.
    """

    counter: Counter
    learned_keys = False
    """Whether `update` may change which states share a count. It still adds to none."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        state_action: Flag = False,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.state_action = state_action
        self.counts_states = not state_action

    def state_keys(self, obs: Tree) -> Tree:
        """Hook: what the counter is given for a batch of observations."""
        return obs

    def visits(self, obs: Tree, action: Tree, record: bool) -> NumpyArray:
        """[B] earlier visits. With `record`, each row is counted before the next is looked up."""
        return self.counter.visits(self.state_keys(obs), action, record)

    def pseudo_count(self, obs: Tree, action: Tree = None) -> Array:
        """Visits so far to each of a batch of observations, or of pairs. Changes nothing. Returns [B]."""
        obs, action, model = self._checked_query(obs, action)
        counts = self.visits(obs, action, record=False) if len(model) else np.zeros(0)
        return same_kind(counts.astype(np.float32), model)

    @in_default_modes
    def pseudo_count_total(self, obs: Tree, action: Tree = None, *, log: bool = False) -> Array:
        """n̂ = N̂/ρ, the number of steps that a density model acts as if it had seen. Changes nothing. Returns [B].

        For images n̂ is beyond float32, so ask for its `log`.
        """
        obs, action, model = self._checked_query(obs, action)
        log_total = self.counter.log_total(self.state_keys(obs), action)
        with np.errstate(over="ignore"):
            return same_kind((log_total if log else np.exp(log_total)).astype(np.float32), model)

    def reward(self, batch: Batch) -> Array:
        counts = self.visits(*self._counted(batch), record=False)
        return np.asarray(inverse_root(counts, self.counter.offset))

    def visit(self, batch: Batch) -> Array:
        self.last_counts = self.visits(*self._counted(batch), record=True)
        return np.asarray(inverse_root(self.last_counts, self.counter.offset))

    def metrics(self) -> dict[str, float]:
        return self.counter.metrics()

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "state_action": self.state_action, **self.counter.identity()}

    def tensor_keys(self, obs: Tree) -> torch.Tensor:
        """Hook, for a table of keys with fast paths: `state_keys`, on the device."""
        raise NotImplementedError

    def visit_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> DeviceVisit:
        counter: Any = self.counter
        counts = counter.visits_on_device(self.tensor_keys(batch.next_obs), valid)
        return DeviceVisit(inverse_root(counts, counter.offset), counts)

    def _observe_single_step(self, obs: NumpyArray) -> tuple[int, float]:
        counter: Any = self.counter
        earlier = counter.table.add_one(self.state_keys(obs)) - 1
        self.last_counts, bonus = _count_and_bonus(earlier)
        return earlier, bonus

    def _counted(self, batch: Batch) -> tuple[Tree, Tree]:
        batch = batch.with_frames_in_place()
        return (batch.obs, batch.action) if self.state_action else (batch.next_obs, None)

    def _checked_query(self, obs: Tree, action: Tree) -> tuple[Tree, Tree, Array]:
        """The query if it is valid, and one of its arrays, which the answer's kind follows."""
        if self.state_action and action is None:
            raise InputError("This bonus counts state-action pairs: give action= as well.")
        if not self.state_action and action is not None:
            raise InputError("This bonus counts states: build it with state_action=True to ask about pairs.")
        obs = self.observations.checked_batch(obs, "obs")
        array = self.observations.split(obs)[0]
        if action is not None:
            action = self.actions.join(self.actions.checked(action, (len(array),), "action"))
        return obs, action, array


class PseudoCount(CountingBonus):
    """b = 1/√(N̂(s′) + 0.01), with N̂ from your own density model (Bellemare et al. 2016). Default beta: 0.05.

    Args:
        model: an `explore.DensityModel`, which is given NumPy batches. A copy is trained.
        gain_decay: c, for a gain that is scaled by c/√n at the model's n-th step (Ostrovski et al. 2017).
    """

    default_beta = 0.05
    stateful = ("counter.models", "counter.steps_learned")

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        model: DensityModel,
        gain_decay: Weight | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        if not isinstance(model, DensityModel):
            raise InputError(f"model must be an explore.DensityModel, not {model!r}.")
        self.counter = DensityCounter(self, model, self.state_action, gain_decay)
