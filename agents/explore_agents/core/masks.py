"""Action masks: which actions an env allows, read from an entry of its info."""

from typing import Any

import numpy as np
from gymnasium import Space

from explore.core.arrays import NumpyArray, to_numpy
from explore.core.errors import InputError
from explore.spaces import Categories, Codec
from explore.steps.infos import as_dict, entry, numbers, reached


class ActionMasks:
    """Follows the masks of N envs. A mask has a flag for each choice of each entry of the action, in order.

    Attributes:
        current: bool [N, width], for the observations that the next actions are chosen in.
    """

    def __init__(self, key: str, action_space: Space[Any], num_envs: int) -> None:
        leaf = Codec(action_space, layout="vector", role="action").leaves[0]
        if not isinstance(leaf, Categories) or leaf.path:
            raise InputError(
                f"action_mask needs Discrete, MultiDiscrete or MultiBinary actions, not {action_space}."
            )
        self.key = key
        self.width = leaf.width
        self._starts = leaf.choices.cumsum() - leaf.choices
        self.current = np.ones((num_envs, self.width), bool)

    def reset(self, info: Any, rows: NumpyArray) -> None:
        """Note the info of a reset of these envs."""
        self.current = np.where(rows[:, None], self._read(info, rows), self.current)

    def step(self, info: Any, finished: NumpyArray) -> NumpyArray:
        """Note a step's info. Returns the masks of the states reached, which only feed value targets.

        Args:
            finished: the envs that now wait for a reset. Such a state may well allow no action.
        """
        self.current = self._read(info, ~finished)
        successors = reached(info, self.key, len(finished), (self.width,))
        allowed = self.current if successors is None else successors != 0
        return np.asarray(allowed | ~allowed.any(axis=1, keepdims=True))

    def _read(self, info: Any, needed: NumpyArray) -> NumpyArray:
        values = numbers(info, self.key, num_envs=len(needed), shape=(self.width,))
        if values is None and needed.any():
            names = [str(name) for name in as_dict(info, len(needed)) if not str(name).startswith("_")]
            raise InputError(
                f"action_mask is {self.key!r}, but the env's info has no such entry. It needs one after every "
                f"reset and step. Choices: {', '.join(names) or 'none'}."
            )
        values = np.where(needed[:, None], 1 if values is None else values, np.ones(self.width))
        if (faulty := ~np.isin(values, (0, 1)).all(axis=1)).any():
            raise InputError(
                f"info[{self.key!r}] must be {self.width} flags, true or 1 for each action that is allowed, after "
                f"every reset and step. Env {faulty.argmax()} gave none, or something else: {entry(info, self.key)!r}"
            )
        if (stuck := ~np.maximum.reduceat(values, self._starts, axis=1).all(axis=1)).any():
            raise InputError(
                f"info[{self.key!r}] allows no action in env {stuck.argmax()}, though its episode goes on. "
                "Allow at least one, such as a pass, or end the episode there."
            )
        return np.asarray(values == 1)


def checked_mask(mask: Any, rows: int, width: int) -> NumpyArray:
    """A mask that a caller gave, as bool [rows, width]."""
    values = to_numpy(mask)
    if values.size != rows * width or values.shape[-1] != width or not np.isin(values, (0, 1)).all():
        raise InputError(f"mask must be {width} flags for each of the {rows} observations, not {mask!r}.")
    if not (allowed := values.reshape(rows, width) == 1).any(axis=1).all():
        raise InputError(
            f"mask allows no action for observation {allowed.any(axis=1).argmin()}. Allow at least one."
        )
    return np.asarray(allowed)


def masked(values: NumpyArray, mask: NumpyArray | None) -> NumpyArray:
    """Values or logits [B, K], with −∞ for the actions that are not allowed."""
    return values if mask is None else np.where(mask, values, -np.inf)
