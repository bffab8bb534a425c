"""Named observations whose pseudo-counts are followed as a run goes on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import Tree, map_tree, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError

_TAKEN = ("mean", "no_gain", "log10")


class Probes:
    """Asks a bonus about observations, which never changes it."""

    def __init__(self, bonus: Bonus) -> None:
        self._bonus: Any = bonus
        self.batches: dict[str, Tree] = {}

    def add(self, probes: Mapping[str, Tree]) -> None:
        """Each is one observation or a batch of them. A name that is here already keeps what it has."""
        bonus = self._bonus
        if not isinstance(probes, Mapping):
            raise InputError(f"probes must map names to observations, not be a {type(probes).__name__}.")
        if probes and not bonus.counts_states:
            raise InputError(
                f"Probes need a bonus that counts states, such as count, simhash or cts, and this "
                f"{type(bonus).__name__} does not."
            )
        for name, obs in probes.items():
            if name in _TAKEN:
                raise InputError(f"A probe cannot be named {name!r}: pseudo_count/{name} is a curve already.")
            batch = bonus.observations.as_batch(obs, f"The probe {name!r}")[0]
            self.batches.setdefault(str(name), map_tree(lambda array: to_numpy(array).copy(), batch))

    def read(self) -> dict[str, float]:
        """Each probe's mean pseudo-count, by tag. Infinite ones are left out."""
        readings = {}
        for name, batch in self.batches.items():
            counts = self._bonus.pseudo_count(batch)
            if np.isfinite(counts).any():
                readings[f"pseudo_count/{name}"] = float(counts[np.isfinite(counts)].mean())
        return readings
