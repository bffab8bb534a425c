"""The base classes of release 0.1's count family, for subclasses that users wrote."""

from abc import ABC
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from explore.bonuses.base import counting
from explore.bonuses.pseudo_count import PseudoCount
from explore.bonuses.registry import BONUSES
from explore.compat import methods
from explore.core.arrays import NumpyArray, Tree
from explore.core.options import Weight, checked_options
from explore.core.state import Saved
from explore.models.counters import Counter, KeyCounter, Megabytes


class _OwnVisits(Counter):
    """Stands in where a subclass defines `visits` and `offset` itself."""

    def __init__(self, bonus: Any) -> None:
        self._bonus = bonus

    offset = property(lambda self: self._bonus.offset)

    def visits(self, states: Tree, action: Tree, record: bool) -> NumpyArray:
        raise NotImplementedError(f"{type(self._bonus).__name__} must define visits(obs, action, record).")


class CountingBonus(counting.CountingBonus, ABC):
    def __init__(self, observation_space: Space[Any], action_space: Space[Any], **common: Any) -> None:
        super().__init__(observation_space, action_space, **common)
        self.counter = _OwnVisits(self)


class KeyCountBonus(CountingBonus):
    offset = 1.0
    counter: KeyCounter
    stateful: ClassVar[Saved] = ("counter.table",)
    table = property(lambda self: self.counter.table)
    action_keys = methods.action_keys

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        sketch_megabytes: Megabytes | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.sketch_megabytes, self.counter = sketch_megabytes, KeyCounter(self, sketch_megabytes)
        self.counter.offset = self.offset

    def visits(self, obs: Tree, action: Tree, record: bool) -> NumpyArray:
        keys = [self.state_keys(obs), *([] if action is None else [self.action_keys(action)])]
        return self.counter.visits(np.concatenate(keys, axis=1), None, record)


class DensityBonus(CountingBonus):
    default_beta, offset = 0.05, 0.01
    stateful = ("counter.models", "counter.steps_learned")
    models = property(lambda self: self.counter.models)
    steps_learned = property(lambda self: self.counter.steps_learned)

    @checked_options
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gain_decay: Weight | None = None,
        **common: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **common)
        self.gain_decay = gain_decay

    def use(self, model: Any) -> None:
        methods.use(self, model)
        self.counter.offset = self.offset


for _name in ("count", "simhash", "bass", "ae-hash"):
    KeyCountBonus.register(BONUSES[_name])
for _cls in (BONUSES["cts"], BONUSES["pixelcnn"], PseudoCount):
    DensityBonus.register(_cls)
