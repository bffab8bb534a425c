"""Scoring replayed steps with the bonus as it is now, so that a state stops being rewarded once it is known."""

from collections.abc import Callable

import numpy as np

from explore.core.arrays import NumpyArray, Tree, map_tree
from explore.core.bonus import Bonus
from explore.core.transitions import HostTransitions, Transitions


def why_not_rescorable(bonus: Bonus) -> str | None:
    if bonus.episodic:
        return "depends on the episode so far"
    return None if bonus.rescorable else "takes an optimiser step per row"


def as_transitions(
    records: NumpyArray, taken: NumpyArray, observations: Callable[[NumpyArray], Tree], first_action: int
) -> Transitions:
    """Sequences of records, [L, B], as `Transitions` [B, L].

    Rows then come a sequence at a time. Consecutive frames differ little, which `cts` scores faster.
    """
    records = records.T
    frames = np.concatenate([records["obs"][:, :1], records["next_obs"]], axis=1)
    states = map_tree(
        lambda rows: rows.reshape(*frames.shape[:2], *rows.shape[1:]),
        observations(frames.reshape(-1, frames.shape[2])),
    )
    return HostTransitions(
        obs=map_tree(lambda rows: rows[:, :-1], states),
        action=records["action"] + first_action,
        next_obs=map_tree(lambda rows: rows[:, 1:], states),
        valid=taken.T,
        reward_count=records["reward_count"],
    )
