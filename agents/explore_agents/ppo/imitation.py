"""The episodes that the exploiter imitates: those of either policy that are far better than its own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import moved, to_tensor
from explore.core.state import Stateful
from explore_agents.core.collector import Step
from explore_agents.core.turns import RECENT, Episode, Turns

_KEPT = 16  # episodes
_LONGEST, _MOST_BYTES = 1024, 256 << 20  # of the start of each open episode, and of all those together
_MARGIN = 12
"""Imitating episodes that are merely good sets back a policy that is learning from dense rewards."""
_PATIENCE = 16  # updates


class Shown(NamedTuple):
    """Steps to imitate, [B, ...], episode after episode."""

    first: torch.Tensor
    action: torch.Tensor
    penalties: torch.Tensor
    packed: list[torch.Tensor]


class BestEpisodes(Stateful):
    """A policy gradient cannot lead to a reward that the policy never earns, and imitation can.

    An episode may owe its return to luck. So once returns of some height have been imitated for 16 updates to no
    avail, they get one update in 16. Until the explorer has begun, it takes 32 episodes to show that one is rare.
    """

    stateful = ("returns", "episodes", "bar", "height", "tries", "are_whole")

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._open: list[torch.Tensor] = []
        self._forget(are_whole=False)

    def _forget(self, are_whole: bool) -> None:
        self.are_whole = are_whole
        """Whether the episodes are no longer the stretches that stand in until one has ended."""
        self.returns: list[float] = []
        """Of the `episodes`, highest first."""
        self.episodes: list[list[torch.Tensor]] = []
        self.bar = -math.inf
        """The return to beat: 12 times as far above the exploiter's median as its 90th percentile is."""
        self.height = -math.inf
        self.tries = 0.0
        self._has_new = False

    def add(self, seen: Mapping[str, Any], step: Step, turns: Turns) -> None:
        """A step that `turns` has been told of, and the rollout's columns for it."""
        envs = len(step.done)
        penalties = seen.get("penalties", np.zeros((envs, 1), np.float32))
        rows = [*map(torch.from_numpy, [step.extrinsic_reward, seen["actions"], penalties]), *seen["packed"]]
        if not self._open:
            length = min(max(_MOST_BYTES // sum(row.nbytes for row in rows), 1), _LONGEST)
            self._open = [row.new_empty(length + 1, *row.shape) for row in rows]
        spare = len(self._open[0]) - 1
        places = np.where(
            step.transitions.valid[0], np.minimum(turns.places, spare), spare
        ) * envs + np.arange(envs)
        index = {device: to_tensor(places, device) for device in {row.device for row in rows}}
        for column, row in zip(self._open, rows, strict=True):
            column.flatten(0, 1).index_copy_(0, index[row.device], row)
        if turns.longest and not self.are_whole:
            self._forget(are_whole=True)
        self.keep(turns.ended)

    def keep(self, ended: Sequence[Episode]) -> None:
        """Those of the episodes just ended that are among the best. A new one wins a tie."""
        for env, value, length in ended:
            place = sum(other > value for other in self.returns)
            if value > self.bar and place < _KEPT and length:
                rewards, *columns = (column[:-1][:length, env] for column in self._open)
                # What follows the last good step earned nothing.
                steps = len(rewards) - int((rewards > rewards.median()).flip(0).byte().argmax())
                self.returns.insert(place, value)
                self.episodes.insert(place, [column[:steps].to("cpu", copy=True) for column in columns])
                del self.returns[_KEPT:], self.episodes[_KEPT:]
                self._has_new = True

    def lesson(self, turns: Turns) -> tuple[Shown | None, bool]:
        """What the next update imitates, and whether the exploiter should first become a copy of the explorer.

        It should after a new success, if the explorer is usually no worse, and better on average. A few episodes
        could not teach it all that the explorer has learned on the way.
        """
        own, theirs, has_new, self._has_new = turns.exploited, turns.explored, self._has_new, False
        if len(own) < (2 if turns.share else RECENT):
            return None, False
        usual, high = np.percentile(own, [50, 90], method="lower").tolist()
        rounding = 1e-9 * abs(usual)
        self.bar = usual + _MARGIN * (high - usual) + rounding
        if not self.returns or (best := self.returns[0]) <= self.bar:
            return None, False
        if best - usual > 2 * (self.height - usual):
            self.height, self.tries = best, 0
        if self.tries >= _PATIENCE:
            self.tries -= 1 / _PATIENCE
            return None, False
        self.tries += bool(np.ptp(own))  # a policy whose returns are all equal has nothing else to learn
        chosen = [
            [torch.arange(len(episode[0])) == 0, *episode]
            for value, episode in zip(self.returns, self.episodes, strict=True)
            if value >= (usual + best) / 2 and value > self.bar
        ]
        first, action, penalties, *packed = (
            moved(torch.cat(parts), self._device) for parts in zip(*chosen, strict=True)
        )
        is_behind = len(theirs) and np.median(theirs) >= usual - rounding and theirs.mean() > own.mean()
        return Shown(first, action, penalties, packed), has_new and bool(is_behind)
