"""Everything that is logged about a bonus."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from explore.arrays import NumpyArray, Tree
from explore.bonus import Bonus
from explore.logs.curves import Curves, total
from explore.logs.novelty import NovelFrames
from explore.logs.probes import Probes

RATIO = "bonus/to_task_ratio"
_PROBE_EVERY = 1000  # transitions
_HISTOGRAM_ROWS = 4096


class BonusLog:
    def __init__(self, bonus: Bonus, curves: Curves, probes: Mapping[str, Tree] | None) -> None:
        self._bonus, self._curves = bonus, curves
        self.probes = Probes(bonus)
        self.probes.add({} if probes is None else probes)
        self._since_probing = _PROBE_EVERY
        self._counts: deque[float] = deque(maxlen=_HISTOGRAM_ROWS)
        self._novel = NovelFrames(bonus) if curves.log_dir is not None and bonus.observations.images else None
        curves.painters.append(self._paint)

    def add(self, next_obs: Tree, valid: NumpyArray, raw: NumpyArray, scaled: NumpyArray) -> None:
        """Log the bonus's latest `observe`. Arrays are [T, N]."""
        bonus, curves = self._bonus, self._curves
        curves.add("bonus/raw", raw[valid])
        log_scaled(curves, scaled[valid])
        if bonus.last_counts is not None:
            finite = np.isfinite(bonus.last_counts)
            counts = bonus.last_counts[finite]
            curves.add("pseudo_count/mean", counts)
            curves.add_ratio("pseudo_count/no_gain", finite.size - counts.size, finite.size)
            self._counts.extend(counts.tolist())
        if self._novel is not None:
            self._novel.add(next_obs, raw, valid)
        gauges = bonus.gauges()
        self._since_probing += int(np.count_nonzero(valid))
        if self._since_probing >= _PROBE_EVERY:
            gauges, self._since_probing = gauges | self.probes.read(), 0
        for tag, value in gauges.items():
            curves.set(tag, value)

    def _paint(self) -> dict[str, NumpyArray]:
        # Counts span many powers of ten. The bonus barely tells those under 0.001 apart, so they share a bin.
        histogram = {"pseudo_count/log10": np.log10(np.maximum(self._counts, 1e-3))}
        return histogram | ({} if self._novel is None else self._novel.paint())


def log_scaled(curves: Curves, scaled: NumpyArray) -> None:
    curves.add("bonus/scaled", scaled)
    curves.add_ratio(RATIO, numerator=total(np.abs(scaled)))


def log_task_reward(curves: Curves, reward: NumpyArray) -> None:
    curves.add_ratio(RATIO, denominator=total(np.abs(reward)))
