"""Everything that is logged about a bonus."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from explore.arrays import NumpyArray, Tree
from explore.bonus import Bonus
from explore.logs.curves import Curves
from explore.logs.novelty import NovelFrames
from explore.logs.probes import Probes

RATIO = "bonus/to_task_ratio"
_PROBE_EVERY = 1000  # transitions
_HISTOGRAM_ROWS = 4096
_MOST_PENDING = 64  # calls are summed together, since summing each alone takes a tenth of a wrapper's step


class BonusLog:
    def __init__(self, bonus: Bonus, curves: Curves, probes: Mapping[str, Tree] | None) -> None:
        self._bonus, self._curves = bonus, curves
        self.probes = Probes(bonus)
        self.probes.add({} if probes is None else probes)
        self._since_probing = _PROBE_EVERY
        self._counts: deque[float] = deque(maxlen=_HISTOGRAM_ROWS)
        self._novel = NovelFrames(bonus) if curves.log_dir is not None and bonus.observations.images else None
        self._pending: list[tuple[NumpyArray, NumpyArray, NumpyArray]] = []
        curves.before_writing.append(self._add_pending)
        curves.painters.append(self._paint)

    def add(self, next_obs: Tree, valid: NumpyArray, raw: NumpyArray, scaled: NumpyArray) -> None:
        """Log the bonus's latest `observe`. Arrays are [T, N]."""
        counts = self._bonus.last_counts
        self._pending.append((paid := raw[valid], scaled[valid], np.array(() if counts is None else counts)))
        if len(self._pending) >= _MOST_PENDING:
            self._add_pending()
        if self._novel is not None:
            self._novel.add(next_obs, raw, valid)
        self._since_probing += len(paid)
        if self._since_probing >= _PROBE_EVERY:
            self._since_probing = 0
            for tag, value in self.probes.read().items():
                self._curves.set(tag, value)

    def _add_pending(self) -> None:
        if not self._pending:
            return
        curves, pending, self._pending = self._curves, self._pending, []
        raw, scaled, counts = map(np.concatenate, zip(*pending, strict=True))
        curves.add("bonus/raw", raw)
        log_scaled(curves, scaled)
        finite = np.isfinite(counts)
        curves.add("pseudo_count/mean", counts[finite])
        curves.add("pseudo_count/no_gain", ~finite)
        self._counts.extend(counts[finite][-_HISTOGRAM_ROWS:].tolist())
        for tag, value in self._bonus.gauges().items():
            curves.set(tag, value)

    def _paint(self) -> dict[str, NumpyArray]:
        # Counts span many powers of ten. The bonus barely tells those under 0.001 apart, so they share a bin.
        histogram = {"pseudo_count/log10": np.log10(np.maximum(self._counts, 1e-3))}
        return histogram | ({} if self._novel is None else self._novel.paint())


def log_scaled(curves: Curves, scaled: NumpyArray) -> None:
    curves.add("bonus/scaled", scaled)
    curves.add_ratio(RATIO, numerator=float(np.abs(scaled).sum()))


def log_task_reward(curves: Curves, reward: NumpyArray) -> None:
    curves.add_ratio(RATIO, denominator=float(np.abs(reward).sum()))
