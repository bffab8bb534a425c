"""Observations as numbered cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete

from explore.bonuses.counting import CountingBonus, KeyCounter
from explore.bonuses.keys import key_digest
from explore.bonuses.registry import make_bonus
from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import InputError
from explore.core.imports import import_object
from explore.core.state import State, Stateful, restore, snapshot
from explore.kernels.count_table import digests
from explore.spaces import Codec
from explore.spaces.ranges import MeasuredNumbers, Ranges
from explore_agents.core.agent import SEEN_AS
from explore_agents.tabular.avatar import Avatar, AvatarSettings

UNKNOWN, NO_CHOICE = -1, -2
"""A cell never seen, and an observation whose key is None."""
_MOST_LISTED = 10_000
_WHOLE_FRAMES = {"count": {"downscale": 0}, "simhash": {"downscale": 42}}  # a table must tell states apart
_NONE = b"\0no choice"


class Cells(Stateful):
    """Numbers keys as they appear. A small Discrete space has all its cells from the start.

    Args:
        name, options: "avatar" or the counting bonus whose keys are used, and its options.
        by_score: give each score its own cells.
    """

    stateful = ("_keyer", "avatar", "stages")

    def __init__(
        self, space: Space[Any], name: str, options: Mapping[str, Any], by_score: bool, **common: Any
    ) -> None:
        self.avatar = self._keyer = self._listed = None
        if name == "avatar":
            codec = Codec(space, warn=False, **{option: common[option] for option in SEEN_AS})
            self.avatar = Avatar(codec.as_pixels(), AvatarSettings.parse(options, "avatar option"))
        else:
            self._keyer = _keyer(space, name, common | _WHOLE_FRAMES.get(name, {}) | dict(options))
        whole = name == "count" and options.get("key") is None
        if whole and isinstance(space, Discrete) and space.n <= _MOST_LISTED:
            self._listed = space
        self.stages = Stages() if by_score else None
        self._numbers: dict[bytes, int] = {}
        self._ranges = self._new_ranges()
        self._no_choice = _short(np.frombuffer(bytearray(key_digest(_NONE)), np.uint8)[None])[0]

    def __len__(self) -> int:
        if self.stages is not None:
            return len(self.stages.pairs)
        return len(self._numbers) if self._listed is None else int(self._listed.n)

    def numbers(self, obs: Tree, scores: NumpyArray | None = None, *, add: bool) -> list[int]:
        """Each observation's cell. Without `add`, one never seen is `UNKNOWN`."""
        places, stages = self._places(obs, add), self.stages
        if stages is None:
            return places
        if scores is None:
            raise InputError(
                "With by_score, the agent needs the episode's score so far: predict(obs, score=)."
            )
        pairs = zip(places, np.round(scores, 9).tolist(), strict=True)  # whatever order the rewards came in
        number = stages.add if add else stages.find
        return [place if place < 0 else number(place, score) for place, score in pairs]

    def measure(self, obs: Tree) -> bool:
        """Take in one step's observations. If that moves the range of some float, every cell is dropped, and True."""
        if self._keyer is None or not self._ranges.may_move:
            return False
        codec = self._keyer.observations
        values = [
            to_numpy(array).astype(float).reshape(1, -1, leaf.size)
            for leaf, array in zip(codec.leaves, codec.split(obs), strict=True)
            if isinstance(leaf, MeasuredNumbers)
        ]
        envs = values[0].shape[1]
        moved = [
            self._ranges.add([part[:, rows] for part in values], envs)
            for rows in self._ranges.pieces(values, envs)
        ]
        if any(moved):
            self._numbers = {}
            self.stages = None if self.stages is None else Stages()
        return any(moved)

    def state_dict(self) -> State:
        keys = np.array([list(key) for key in self._numbers], np.uint8)
        return {**super().state_dict(), "keys": torch.from_numpy(keys), "ranges": self._ranges.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._numbers = {bytes(key): number for number, key in enumerate(state["keys"].numpy())}
        self._ranges = self._new_ranges()  # the keyer may have gone back to reading 1, which has none
        if self._ranges.leaves:
            self._ranges.load_state_dict(state["ranges"])

    def _new_ranges(self) -> Ranges:
        leaves = [] if self._keyer is None else self._keyer.observations.leaves
        return Ranges([leaf for leaf in leaves if isinstance(leaf, MeasuredNumbers)])

    def _places(self, obs: Tree, add: bool) -> list[int]:
        if self._listed is not None:
            return [int(value) for value in obs - self._listed.start]
        if self.avatar is not None:
            keys = self.avatar.keys(obs, add=add)
        else:
            assert self._keyer is not None
            keys = self._keyer.state_keys(obs)
        return [self._number(key, add) for key in _short(keys)]

    def _number(self, key: bytes, add: bool) -> int:
        if key == self._no_choice:
            return NO_CHOICE
        return self._numbers.setdefault(key, len(self._numbers)) if add else self._numbers.get(key, UNKNOWN)


def _short(keys: NumpyArray) -> list[bytes]:
    return list(map(bytes, digests(keys).view(np.uint8)))


def key_function(key: Any) -> Any:
    return import_object(key) if isinstance(key, str) and ":" in key else key


def _keyer(space: Space[Any], name: str, options: dict[str, Any]) -> CountingBonus:
    key = key_function(options.get("key"))
    if callable(key) and not options.get("batched"):
        options["key"] = lambda obs: _NONE if (found := key(obs)) is None else found
    keyer = make_bonus(name, space, Discrete(1), **options)
    if not (isinstance(keyer, CountingBonus) and isinstance(keyer.counter, KeyCounter)) or keyer.learned_keys:
        raise InputError(
            f"cells must be count, simhash, bass or avatar, whose keys never change, not {name!r}."
        )
    whole = name == "count" and key is None and options.get("bins") is None
    floats = [leaf for leaf in keyer.observations.leaves if leaf.dtype.kind == "f"]
    if whole and any((leaf.high - leaf.low.astype(float) != 1).any() for leaf in floats):
        raise InputError(
            f"Floats of {space} seldom repeat, so they make no cells as they are. "
            "Set bins (such as 16), or key, or cells to simhash."
        )
    return keyer


class Stages(Stateful):
    """Numbers the pairs (place, score). A reward that can be had once then never looks like a loop."""

    def __init__(self) -> None:
        self.pairs: list[tuple[int, float]] = []
        self.numbers: dict[tuple[int, float], int] = {}

    def add(self, place: int, score: float) -> int:
        if (place, score) not in self.numbers:
            self.numbers[place, score] = len(self.pairs)
            self.pairs.append((place, score))
        return self.numbers[place, score]

    def find(self, place: int, score: float) -> int:
        return self.numbers.get((place, score), UNKNOWN)

    def state_dict(self) -> State:
        places, scores = np.array(self.pairs, float).reshape(-1, 2).T
        return {"places": snapshot(places.astype(int)), "scores": snapshot(scores)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        columns = restore(None, state)
        self.pairs = list(zip(columns["places"].tolist(), columns["scores"].tolist(), strict=True))
        self.numbers = {pair: number for number, pair in enumerate(self.pairs)}
