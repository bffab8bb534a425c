"""Made-up transitions for any spaces, with the features that trip a bonus up."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.bonus import Bonus
from explore.core.transitions import Transitions
from explore.spaces import Codec


def sample_transitions(bonus: Bonus, steps: int = 8, envs: int = 3, seed: int = 0) -> Transitions:
    """A walk among five states, so that states repeat, with episode starts and filler rows."""
    random = np.random.default_rng(seed)
    walk = random.integers(5, size=(steps + 1, envs))
    valid = (np.arange(steps)[:, None] + 2 * np.arange(envs)) % 5 != 4
    first = np.vstack([np.ones((1, envs), bool), ~valid[:-1]])
    states = sample_values(bonus.observations, 5, random)
    return Transitions(
        obs=map_tree(lambda array: array[walk[:-1]], states),
        action=map_tree(
            lambda array: array.reshape(steps, envs, *array.shape[1:]),
            sample_values(bonus.actions, steps * envs, random),
        ),
        next_obs=map_tree(lambda array: array[walk[1:]], states),
        first=first,
        valid=valid,
        reward_count=(np.arange(steps)[:, None] + np.arange(envs)) // 4,
    )


def sample_values(codec: Codec, count: int, random: np.random.Generator) -> Tree:
    """A batch drawn from the codec's space, whose own generator is left alone."""
    arrays = []
    for leaf in codec.leaves:
        space = copy.deepcopy(leaf.space)
        space.seed(int(random.integers(2**31)))
        values = np.stack([space.sample() for _ in range(count)])
        if values.dtype.kind == "f":  # a bound of 3e38 stands for "none", and no env goes near it
            values = np.where(np.abs(values) > 1e30, random.standard_normal(values.shape), values)
        arrays.append(values.astype(leaf.dtype))
    return codec.join(arrays)


def map_fields(function: Callable[[NumpyArray], Any], steps: Transitions) -> Transitions:
    """`function` applied to every array of `steps`."""
    return Transitions(
        **map_tree(function, {name: tree for name, tree in vars(steps).items() if tree is not None})
    )
