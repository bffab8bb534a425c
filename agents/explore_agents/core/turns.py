"""Which envs the exploring policy plays, for an agent that has one beside the policy that its user gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.logs.logger import Logger

LEAST_SHARE, _WORTH_BEGINNING, _MOST = 1 / 16, 1 / 8, 7 / 8  # of the steps
_AFFORDED = 0.025  # of the exploiter's gain
_FEWEST, _RECENT, _MOST_KEPT = 8, 32, 8192  # episodes
_STRETCH, _USUAL_TIME_LIMIT = 256, 1024  # steps
_NO_RISE, _ALIKE = 0.2, 4  # deviations of the recent returns
_ENDLESS = 8  # times the longest episode
_MARGIN = 12  # times the gap between the exploiter's median and its 90th percentile


class Turns(Stateful):
    """Gives each episode to the explorer or the exploiter, so that the explorer has its `share` of the steps.

    A share that begins at 0 stays there until the exploiter has settled, so its learning loses no steps.
    After that it is small while the exploiter is improving, and large when more steps would teach it little.
    Any other share is for an exploiter that learns from the explorer's steps. It is also small once some episode has
    done better than that exploiter's usual, flat return, since it then needs steps of its own to follow it up.
    Until some episode has ended, stretches of 256 steps stand in for episodes, since a task may have no end.
    After that, an episode that outlasts all others by far is still handed over, or one policy could keep it for ever.
    """

    stateful = ("history", "explored", "steps", "share", "longest", "best")

    def __init__(self, envs: int, share: float, logger: Logger) -> None:
        self._waits, self._logger = not share, logger
        self.history = np.zeros((0, 2))
        """The step and the return of the exploiter's episodes. Older ones are thinned out."""
        self.explored = np.zeros(0)
        """The returns of the explorer's latest episodes."""
        self.steps = 0
        self.share = share
        self.longest = 0
        """The steps of the longest episode that has ended."""
        self.best = -np.inf
        """The highest return of any episode."""
        self._followed = -np.inf
        self.exploring = np.zeros(envs, bool)
        self.mixed = np.zeros(envs, bool)
        """The episodes in which the explorer has acted, whose scores are not the exploiter's."""
        self._restart()

    @property
    def exploited(self) -> NumpyArray:
        """The returns of the exploiter's latest episodes."""
        return self.history[-_RECENT:, 1]

    @property
    def is_explorer_ahead(self) -> bool:
        """Whether its mean return is higher by two standard errors, which one lucky episode cannot make it."""
        theirs, own = self.explored, self.exploited
        if len(theirs) < 4:
            return False
        error = np.sqrt(theirs.var() / len(theirs) + own.var() / len(own))
        return bool(theirs.mean() - own.mean() > 2 * error + 1e-9 * abs(own.mean()))

    @property
    def _is_behind_a_success(self) -> bool:
        if not (self.longest and len(self.exploited)):
            return False
        low, usual = np.percentile(self.exploited, [10, 50], method="lower")
        return bool(usual - low <= 1e-9 * abs(usual) < self.best - usual)

    def add(self, reward: NumpyArray, valid: NumpyArray, over: NumpyArray) -> None:
        """Note a step, and give out the episodes that follow those that are `over`."""
        self._sums += reward * valid
        self._returns += reward * valid
        self._lengths += valid
        self._ages += valid
        self.steps += len(valid)
        self._owed += self.share * len(valid) - np.count_nonzero(self.exploring)
        if over.any():
            if not self.longest:  # the returns of stretches do not compare with those of episodes
                self.history, self.explored = self.history[:0], self.explored[:0]
                self.best = self._followed = -np.inf
            self.longest = max(self.longest, int(self._ages[over].max()), 1)
            self.best = max(self.best, float(self._returns[over].max()))
            self._end(over, counted=over & (self._ages == self._lengths))
            self.mixed[over], self._ages[over], self._returns[over] = self.exploring[over], 0, 0

    def revise(self) -> None:
        """Set the share anew, and end the stretches that stand in for episodes."""
        self._set_share()
        self._logger.set("policy/explorer_share", self.share)
        if not (self.share or self.longest) and self.steps <= _USUAL_TIME_LIMIT * len(self.exploring):
            return  # a stretch's return says little, and whole episodes may yet come
        cut = (self._lengths >= _STRETCH) & (self._ages > _ENDLESS * self.longest)
        # The stretch that was waited through is longer than those to come, so its return does not compare.
        is_uncut = (self._ages == self._lengths) & (not self.share)
        self._end(cut, counted=cut & ~is_uncut & (not self.longest))
        self.mixed |= self.exploring

    def follow_up(self) -> bool:
        """Whether some episode is so much better than the exploiter's that it would not learn to match it alone.

        Each time that one is twice as good as before, the explorer's earlier returns stop counting.
        """
        if len(self.exploited) < 2 or not self.share:
            return False
        usual, high = np.percentile(self.exploited, [50, 90], method="lower").tolist()
        if self.best - usual <= _MARGIN * (high - usual) + 1e-9 * abs(usual):
            return False
        if self.best - usual > 2 * (self._followed - usual):
            self._followed, self.explored = self.best, self.explored[:0]
        return True

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._followed = self.best
        self._restart()

    def _set_share(self) -> None:
        is_new = self._waits and len(self.explored) < _RECENT  # so it has had no chance to show anything
        if not self._waits and self._is_behind_a_success:
            self.share = LEAST_SHARE
        elif len(self.history) >= _FEWEST and (self.share or has_settled(self.history, self.steps)):
            self.share = max(affordable_share(self.history, self.steps), LEAST_SHARE, is_new * self.share)

    def _restart(self) -> None:
        envs = len(self.exploring)
        self.exploring[:] = self.mixed[:] = np.arange(envs) < int(self.share * envs)
        # Of each episode, and of its part since it was last given out.
        self._ages, self._lengths = np.zeros((2, envs), int)
        self._returns, self._sums = np.zeros((2, envs))
        self._owed = 0.0

    def _end(self, over: NumpyArray, counted: NumpyArray) -> None:
        self.best = float(self._sums[counted].max(initial=self.best))
        if own := [(self.steps, value) for value in self._sums[counted & ~self.exploring]]:
            self.history = np.concatenate([self.history[:: 1 + len(self.history) // _MOST_KEPT], own])
        self.explored = np.append(self.explored, self._sums[counted & self.exploring])[-_RECENT:]
        if over.all() and not self.share:  # or envs in lockstep would wait for a whole episode more
            self._set_share()
        self.exploring[over] = False
        playing = np.count_nonzero(self.exploring)
        for env in np.flatnonzero(over).tolist():
            # The steps owed matter with few envs, where the share is less than one of them.
            wanted = self.share * len(over) + min(max(self._owed / max(self._lengths[env], 1), -1), 1)
            self.exploring[env] = playing + 0.5 < wanted
            playing += self.exploring[env]
        self._lengths[over] = self._sums[over] = 0


def has_settled(history: NumpyArray, steps: int) -> bool:
    """Whether the exploiter has stalled, is lost in noise, or has episodes so alike that they teach it little.

    The last is how a policy looks that is only shedding the cost of its actions.
    """
    recent, gain, rise, _ = _progress(history, steps)
    is_lost, are_alike = rise < _NO_RISE * recent.std(), gain > _ALIKE * recent.std()
    return bool(is_lost or are_alike or affordable_share(history, steps) >= _WORTH_BEGINNING)


def affordable_share(history: NumpyArray, steps: int) -> float:
    """If the last doubling of the steps made a part p of the exploiter's gain, a share s costs it about p·s.

    A standard error is added to both, so that noisy returns are taken to be rising until they show otherwise.
    """
    recent, gain, rise, error = _progress(history, steps)
    rounding = 1e-12 * abs(recent.mean())
    if rise <= rounding:
        return _MOST
    # Where most of the latest returns equal the best of them, the others are slips, and no sign of learning.
    least = 0.75 if np.ptp(np.percentile(history[-_RECENT:, 1], [25, 100])) <= rounding else 0
    return float(np.clip(_AFFORDED * (abs(gain) + error) / rise, least, _MOST))


def _progress(history: NumpyArray, steps: int) -> tuple[NumpyArray, float, float, float]:
    """The recent returns, their gain, a high estimate of their rise in the last doubling, and its error."""
    times, returns = history.T
    now, half = np.searchsorted(times, [0.75 * steps, 0.5 * steps])
    recent = returns[min(now, len(returns) - _FEWEST) :]
    earlier = returns[max(min(int(0.75 * half), half - _FEWEST), 0) : max(half, _FEWEST)]
    error = np.sqrt(recent.var() / len(recent) + earlier.var() / len(earlier))
    return (
        recent,
        recent.mean() - returns[: 2 * _FEWEST].mean(),
        abs(recent.mean() - earlier.mean()) + error,
        error,
    )
