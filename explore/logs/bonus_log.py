"""Everything that is logged about a bonus."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from explore.core.arrays import NumpyArray, Tree
from explore.core.bonus import Bonus
from explore.core.transitions import Transitions
from explore.logs.episodes import IntrinsicReturns
from explore.logs.logger import Logger
from explore.logs.novelty import NovelFrames
from explore.logs.probes import Probes

RATIO = "bonus/to_task_ratio"
_PROBE_EVERY = 1000  # transitions
_HISTOGRAM_ROWS = 4096
_MOST_PENDING = 64  # calls are summed together, since summing each alone takes a tenth of a wrapper's step


class BonusLog:
    def __init__(self, bonus: Bonus, logger: Logger, probes: Mapping[str, Tree] | None) -> None:
        self._bonus, self._logger = bonus, logger
        self.probes = Probes(bonus)
        self.probes.add({} if probes is None else probes)
        self._since_probing = _PROBE_EVERY
        self._counts: deque[float] = deque(maxlen=_HISTOGRAM_ROWS)
        self._novel = NovelFrames(bonus) if logger.log_dir is not None and bonus.observations.images else None
        self._pending: list[tuple[NumpyArray, NumpyArray, NumpyArray]] = []
        self._episodes = IntrinsicReturns(logger)
        logger.before_writing.append(self._add_pending)
        logger.painters.append(self._paint)

    def add_steps(
        self,
        steps: Transitions,
        valid: NumpyArray,
        raw: NumpyArray,
        scaled: NumpyArray,
        counts: NumpyArray | None,
    ) -> None:
        """Log steps that the bonus has observed. Arrays are [T, N], apart from the valid rows' earlier visits."""
        self._pending.append(
            (bonuses := raw[valid], scaled[valid], np.array(() if counts is None else counts))
        )
        self._episodes.add(scaled, steps.first)
        if len(self._pending) >= _MOST_PENDING:
            self._add_pending()
        if self._novel is not None and steps.next_obs is not None:
            self._novel.add(steps.next_obs, raw, valid)
        self._since_probing += len(bonuses)
        if self._since_probing >= _PROBE_EVERY:
            self._since_probing = 0
            for tag, value in self.probes.read().items():
                self._logger.set(tag, value)

    def _add_pending(self) -> None:
        if not self._pending:
            return
        logger, pending, self._pending = self._logger, self._pending, []
        raw, scaled, counts = map(np.concatenate, zip(*pending, strict=True))
        logger.add("bonus/raw", raw)
        log_scaled(logger, scaled)
        finite = np.isfinite(counts)
        logger.add("pseudo_count/mean", counts[finite])
        logger.add("pseudo_count/no_gain", ~finite)
        self._counts.extend(counts[finite][-_HISTOGRAM_ROWS:].tolist())
        for tag, value in self._bonus.metrics().items():
            logger.set(tag, value)

    def _paint(self) -> dict[str, NumpyArray]:
        # Counts span many powers of ten. The bonus barely tells those under 0.001 apart, so they share a bin.
        histogram = {"pseudo_count/log10": np.log10(np.maximum(self._counts, 1e-3))}
        return histogram | ({} if self._novel is None else self._novel.paint())


def log_scaled(logger: Logger, scaled: NumpyArray) -> None:
    logger.add("bonus/scaled", scaled)
    logger.add_ratio(RATIO, numerator=float(np.abs(scaled).sum()))


def log_extrinsic_reward(logger: Logger, reward: NumpyArray) -> None:
    logger.add_ratio(RATIO, denominator=float(np.abs(reward).sum()))
