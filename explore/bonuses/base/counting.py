"""What the count family shares: a bonus from visits, and answering `pseudo_count`."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.core.arrays import Array, NumpyArray, Tree, same_kind
from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore.core.modes import in_default_modes
from explore.core.options import Flag, checked_options
from explore.core.transitions import Batch
from explore.models.counters import Counter


class CountingBonus(Bonus):
    """b = 1/√(N + offset), where N is the number of earlier visits by the subclass's `counter`.

    Args:
        state_action: count the pair (obs, action) in place of the state reached.
    """

    counter: Counter
    learned_keys = False
    """Whether `update` may change which states share a count. It still adds to none."""

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        state_action: Flag = False,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.state_action, self.counts_states = state_action, not state_action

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
        return self._bonus(self.visits(*self._counted(batch), record=False))

    def visit(self, batch: Batch) -> Array:
        self.last_counts = self.visits(*self._counted(batch), record=True)
        return self._bonus(self.last_counts)

    def metrics(self) -> dict[str, float]:
        return self.counter.metrics()

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "state_action": self.state_action, **self.counter.identity()}

    def _bonus(self, counts: NumpyArray) -> NumpyArray:
        return np.asarray(1 / np.sqrt(counts.astype(np.float32) + self.counter.offset))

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
