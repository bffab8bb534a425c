"""Several steps of one action, as one step."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from explore.core.arrays import NumpyArray, map_tree
from explore_agents.core.collector import Step


def merged(steps: Sequence[Step]) -> Step:
    """Rewards are added up, and a row stops where its episode ends.

    What is left of the action then falls in the next episode, before that one's first observation.
    """
    step = steps[0]
    for later in steps[1:]:
        step = _extended(step, later)
    return step


def _extended(step: Step, later: Step) -> Step:
    going = ~step.done
    assert step.transitions.reward_count is not None

    def newest(old: NumpyArray, new: NumpyArray) -> NumpyArray:
        """Of two [1, N, ...]."""
        return new if going.all() else np.where(going.reshape(1, -1, *[1] * (new.ndim - 2)), new, old)

    transitions = dataclasses.replace(
        step.transitions,
        next_obs=map_tree(newest, step.transitions.next_obs, later.transitions.next_obs),
        reward_count=newest(step.transitions.reward_count, later.transitions.reward_count),
    )
    wrapped = step.wrapped_bonus
    if wrapped is not None and later.wrapped_bonus is not None:
        wrapped = wrapped + going * later.wrapped_bonus
    return later._replace(
        transitions=transitions,
        extrinsic_reward=step.extrinsic_reward + going * later.extrinsic_reward,
        wrapped_bonus=wrapped,
        terminated=step.terminated | going & later.terminated,
        life_lost=step.life_lost | going & later.life_lost,
        done=step.done | later.done,
        score=np.where(going, later.score, step.score),
    )
