"""The episodes that the explorer imitates: those of either policy that are far better than the exploiter's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from explore.core.arrays import moved, to_tensor
from explore.core.state import Stateful
from explore_agents.core.collector import Step
from explore_agents.core.turns import Episode, Turns

_KEPT = 16  # episodes
_LONGEST, _MOST_BYTES = 1024, 256 << 20  # of the start of each open episode, and of all those together
_MARGIN = 12
"""The exploiter will match an episode that is merely good by itself."""
_PATIENCE, _TELLING = 12, 16
"""Updates, and the episodes that must end during one for it to count in full."""


class Shown(NamedTuple):
    """Steps to imitate, [B, ...], episode after episode."""

    first: torch.Tensor
    action: torch.Tensor
    penalties: torch.Tensor
    packed: list[torch.Tensor]


class BestEpisodes(Stateful):
    """A policy gradient cannot lead to a reward that the policy never earns, and imitation can.

    An episode may owe its return to luck, and a policy that has memorised lucky actions learns slowly. So returns
    of one height are imitated for a limited number of updates.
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
        self._ended = 0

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
        self._ended += len(ended)
        for env, value, length in ended:
            place = sum(other > value for other in self.returns)
            if value > self.bar and place < _KEPT and length:
                rewards, *columns = (column[:-1][:length, env] for column in self._open)
                # What follows the last good step earned nothing.
                steps = len(rewards) - int((rewards > rewards.median()).flip(0).byte().argmax())
                self.returns.insert(place, value)
                self.episodes.insert(place, [column[:steps].to("cpu", copy=True) for column in columns])
                del self.returns[_KEPT:], self.episodes[_KEPT:]

    def lesson(self, turns: Turns) -> tuple[bool, Shown | None]:
        """Whether some episode is far better than the exploiter's, and what the explorer's next update imitates."""
        own, ended, self._ended = turns.exploited, self._ended, 0
        if len(own) < 2 or not turns.share:
            return False, None
        usual, high = np.percentile(own, [50, 90], method="lower").tolist()
        self.bar = usual + _MARGIN * (high - usual) + 1e-9 * abs(usual)
        if not self.returns or (best := self.returns[0]) <= self.bar:
            return False, None
        self.tries += min(ended / _TELLING, 1)
        if best - usual > 2 * (self.height - usual):
            self.height, self.tries = best, 0
            turns.explored = turns.explored[:0]  # it is judged by what it does from here on
        if self.tries >= _PATIENCE:
            return True, None
        chosen = [
            [torch.arange(len(episode[0])) == 0, *episode]
            for value, episode in zip(self.returns, self.episodes, strict=True)
            if value >= (usual + best) / 2 and value > self.bar
        ]
        first, action, penalties, *packed = (
            moved(torch.cat(parts), self._device) for parts in zip(*chosen, strict=True)
        )
        return True, Shown(first, action, penalties, packed)
