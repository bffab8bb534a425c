"""Observations as numbered cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete

from explore.arrays import NumpyArray, Tree
from explore.bonuses.counting import KeyCountBonus
from explore.errors import InputError
from explore.kernels.count_table import digests
from explore.registry import make_bonus
from explore.state import State, Stateful

UNKNOWN = -1
_MOST_LISTED = 10_000


class Cells(Stateful):
    """Numbers the keys of a counting bonus as they appear. A small Discrete space has all its cells from the start.

    Args:
        name, options: the bonus whose keys are used, and its options.
    """

    stateful = ("_keyer",)

    def __init__(
        self, observation_space: Space[Any], name: str, options: Mapping[str, Any], **common: Any
    ) -> None:
        keyer = make_bonus(name, observation_space, Discrete(1), **common | dict(options))
        if not isinstance(keyer, KeyCountBonus) or keyer.learned_keys:
            raise InputError(f"cells must be count, simhash or bass, whose keys never change, not {name!r}.")
        whole = name == "count" and options.get("key") is None
        if (
            whole
            and options.get("bins") is None
            and any(
                leaf.dtype.kind == "f" and (leaf.high - leaf.low.astype(float) != 1).any()
                for leaf in keyer.observations.leaves
            )
        ):
            raise InputError(
                f"Floats of {observation_space} seldom repeat, so they make no cells as they are. "
                "Set bins (such as 16), or key, or cells to simhash."
            )
        self._keyer = keyer
        self._numbers: dict[bytes, int] = {}
        self._listed = (
            observation_space
            if whole and isinstance(observation_space, Discrete) and observation_space.n <= _MOST_LISTED
            else None
        )

    def __len__(self) -> int:
        return len(self._numbers) if self._listed is None else int(self._listed.n)

    def numbers(self, obs: Tree, *, add: bool) -> list[int]:
        """Each observation's cell. Without `add`, one never seen is `UNKNOWN`."""
        if self._listed is not None:
            return [int(value) for value in obs - self._listed.start]
        keys, numbers = map(bytes, digests(self._keyer.state_keys(obs)).view(np.uint8)), self._numbers
        return [numbers.setdefault(key, len(numbers)) if add else numbers.get(key, UNKNOWN) for key in keys]

    def state_dict(self) -> State:
        return {
            **super().state_dict(),
            "keys": torch.tensor([list(key) for key in self._numbers], dtype=torch.uint8),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._numbers = {bytes(key): number for number, key in enumerate(state["keys"].numpy())}


def with_room(array: NumpyArray, rows: int, fill: Any = 0) -> NumpyArray:
    """`array`, or a copy with half as many rows again if it has fewer than `rows`."""
    if len(array) >= rows:
        return array
    larger = np.empty((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)], larger[len(array) :] = array, fill
    return larger
