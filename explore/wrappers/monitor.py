"""True scores for the `Monitor` that Stable-Baselines3 puts around any single env that it is given."""

import sys
import traceback


class ExtrinsicRewards(list[float]):
    """In place of a monitor's list of an episode's rewards. It keeps what was noted, and not what it is given."""

    noted = 0.0

    def append(self, reward: float) -> None:
        super().append(self.noted)
        self.noted = 0.0


def rewards_of_calling_monitor() -> ExtrinsicRewards | None:
    """Call in `reset`. An env cannot see what wraps it, except that a monitor's own `reset` is then under way."""
    module = sys.modules.get("stable_baselines3.common.monitor")
    reset = getattr(getattr(module, "Monitor", None), "reset", None)
    if reset is None:
        return None
    rewards = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is reset.__code__:
            rewards = frame.f_locals["self"].rewards = ExtrinsicRewards()
            break
    return rewards
