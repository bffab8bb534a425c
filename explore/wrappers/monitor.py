"""True scores for the `Monitor` that Stable-Baselines3 puts around any single env that it is given."""

import sys
import traceback
import weakref
from typing import Any

_MONITORS: "weakref.WeakKeyDictionary[Any, weakref.ref[Any]]" = weakref.WeakKeyDictionary()
"""By wrapper. They are kept here, so that a copy of a wrapper does not take its monitor along."""


class _ExtrinsicRewards(list[float]):
    """In place of a monitor's list of an episode's rewards. It keeps what was noted, and not what it is given."""

    noted = 0.0

    def append(self, reward: float) -> None:
        super().append(self.noted)
        self.noted = 0.0


def find_monitor(wrapper: Any) -> bool:
    """Call in `reset`. An env cannot see what wraps it, except that a monitor's own `reset` is then under way."""
    monitor = getattr(sys.modules.get("stable_baselines3.common.monitor"), "Monitor", None)
    if monitor is None:
        return False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is monitor.reset.__code__:
            _MONITORS[wrapper] = weakref.ref(frame.f_locals["self"])
            break
    return wrapper in _MONITORS


def tell_monitor(wrapper: Any, reward: float) -> None:
    """Have the monitor record this extrinsic reward for the step that is under way."""
    if wrapper in _MONITORS and (monitor := _MONITORS[wrapper]()) is not None:
        if not isinstance(monitor.rewards, _ExtrinsicRewards):  # it makes a new list for each episode
            monitor.rewards = _ExtrinsicRewards(monitor.rewards)
        monitor.rewards.noted += reward
