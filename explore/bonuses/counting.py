"""What the count family shares: paying by visits, and answering `pseudo_count`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from explore.arrays import Array, NumpyArray, Tree, same_kind
from explore.bonus import Bonus
from explore.errors import InputError, flag, number
from explore.kernels.count_table import CountSketch, CountTable
from explore.transitions import Batch


class CountingBonus(Bonus, ABC):
    """Pays 1/√(N + offset), where N is the number of earlier visits, true or estimated.

    Args:
        state_action: count the pair (obs, action) in place of the state reached.
    """

    offset: float
    learned_keys = False
    """Whether `update` may change which states share a count. It still adds to none."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        state_action: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.state_action = flag("state_action", state_action)
        self.counts_states = not self.state_action

    @abstractmethod
    def visits(self, obs: Tree, action: Tree, record: bool) -> NumpyArray:
        """[B] earlier visits. With `record`, each row is counted before the next is looked up."""

    def pseudo_count(self, obs: Tree, action: Tree = None) -> Array:
        """Visits so far to each of a batch of observations, or of pairs. Changes nothing. Returns [B]."""
        obs, action, model = self._checked_query(obs, action)
        counts = self.visits(obs, action, record=False) if len(model) else np.zeros(0)
        return same_kind(counts.astype(np.float32), model)

    def reward(self, batch: Batch) -> Array:
        return self._bonus(self.visits(*self._counted(batch), record=False))

    def visit(self, batch: Batch) -> Array:
        self.last_counts = self.visits(*self._counted(batch), record=True)
        return self._bonus(self.last_counts)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "state_action": self.state_action}

    def _bonus(self, counts: NumpyArray) -> NumpyArray:
        return np.asarray(1 / np.sqrt(counts.astype(np.float32) + self.offset))

    def _counted(self, batch: Batch) -> tuple[Tree, Tree]:
        return (batch.obs, batch.action) if self.state_action else (batch.next_obs, None)

    def _checked_query(self, obs: Tree, action: Tree) -> tuple[Tree, Tree, Array]:
        """The query if it is sound, and one of its arrays, which the answer's kind follows."""
        if self.state_action and action is None:
            raise InputError("This bonus counts state-action pairs: give action= as well.")
        if not self.state_action and action is not None:
            raise InputError("This bonus counts states: build it with state_action=True to ask about pairs.")
        obs = self.observations.checked_batch(obs, "obs")
        array = self.observations.split(obs)[0]
        if action is not None:
            action = self.actions.join(self.actions.checked(action, (len(array),), "action"))
        return obs, action, array


class KeyCountBonus(CountingBonus):
    """Counts keys, and pays 1/√N with this visit included.

    Args:
        sketch_megabytes: count in this much memory, however many keys come. Counts may then be too high.
    """

    offset = 1.0
    stateful: ClassVar[tuple[str, ...]] = ("table",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        sketch_megabytes: float | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.sketch_megabytes = (
            None if sketch_megabytes is None else number("sketch_megabytes", sketch_megabytes, 0.001, 64_000)
        )
        self.table = (
            CountTable() if self.sketch_megabytes is None else CountSketch(round(1e6 * self.sketch_megabytes))
        )

    @abstractmethod
    def state_keys(self, obs: Tree) -> NumpyArray:
        """A batch of observations as uint8 keys [B, n]."""

    def action_keys(self, action: Tree) -> NumpyArray:
        """Continuous actions never repeat, so each entry is cut into 8 cells."""
        return self.actions.key_bytes(action, bins=8)

    def visits(self, obs: Tree, action: Tree, record: bool) -> NumpyArray:
        keys = self.state_keys(obs)
        if action is not None:
            keys = np.concatenate([keys, self.action_keys(action)], axis=1)
        return self.table.add(keys) - 1 if record else self.table.get(keys)

    def gauges(self) -> dict[str, float]:
        return {"coverage/keys": self.table.size, "memory/count_table_megabytes": self.table.nbytes / 1e6}

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "sketch_megabytes": self.sketch_megabytes}
