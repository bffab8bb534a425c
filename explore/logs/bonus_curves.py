"""Everything that is logged about a bonus: its curves, its probes, and the frames that it found most novel."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore.logs.drawing import heat, tiled
from explore.logs.episodes import IntrinsicReturns
from explore.logs.logger import Logger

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
        logger.image_callbacks.append(self._pictures)

    def add_steps(
        self, first: Any, valid: NumpyArray, raw: NumpyArray, scaled: NumpyArray, counts: NumpyArray | None
    ) -> None:
        """Log steps that the bonus has observed. Arrays are [T, N], apart from the valid rows' earlier visits."""
        bonuses = raw[valid]
        self._pending.append((bonuses, scaled[valid], np.array(() if counts is None else counts)))
        self._episodes.add(scaled, first)
        if len(self._pending) >= _MOST_PENDING:
            self._add_pending()
        self._since_probing += len(bonuses)
        if self._since_probing >= _PROBE_EVERY:
            self._since_probing = 0
            for tag, value in self.probes.read().items():
                self._logger.set(tag, value)

    def add_frames(self, next_obs: Tree, raw: NumpyArray, valid: NumpyArray) -> None:
        if self._novel is not None:
            self._novel.add(next_obs, raw, valid)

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

    def _pictures(self) -> dict[str, NumpyArray]:
        # Counts span many powers of ten. The bonus barely tells those under 0.001 apart, so they share a bin.
        histogram = {"pseudo_count/log10": np.log10(np.maximum(self._counts, 1e-3))}
        return histogram | ({} if self._novel is None else self._novel.pictures())


def log_scaled(logger: Logger, scaled: NumpyArray) -> None:
    logger.add("bonus/scaled", scaled)
    logger.add_ratio(RATIO, numerator=float(np.abs(scaled).sum()))


def log_extrinsic_reward(logger: Logger, reward: NumpyArray) -> None:
    logger.add_ratio(RATIO, denominator=float(np.abs(reward).sum()))


_TAKEN = ("mean", "no_gain", "log10")


class Probes:
    """Asks a bonus about observations, which never changes it."""

    def __init__(self, bonus: Bonus) -> None:
        self._bonus: Any = bonus
        self.batches: dict[str, Tree] = {}

    def add(self, probes: Mapping[str, Tree]) -> None:
        """Each is one observation or a batch of them. A name that is here already keeps what it has."""
        bonus = self._bonus
        if not isinstance(probes, Mapping):
            raise InputError(f"probes must map names to observations, not be a {type(probes).__name__}.")
        if probes and not bonus.counts_states:
            raise InputError(
                f"Probes need a bonus that counts states, such as count, simhash or cts, and this "
                f"{type(bonus).__name__} does not."
            )
        for name, obs in probes.items():
            if name in _TAKEN:
                raise InputError(f"A probe cannot be named {name!r}: pseudo_count/{name} is a curve already.")
            batch = bonus.observations.as_batch(obs, f"The probe {name!r}")[0]
            self.batches.setdefault(str(name), map_tree(lambda array: to_numpy(array).copy(), batch))

    def read(self) -> dict[str, float]:
        """Each probe's mean pseudo-count, by tag. Infinite ones are left out."""
        counts_by_tag = {}
        for name, batch in self.batches.items():
            counts = self._bonus.pseudo_count(batch)
            if np.isfinite(counts).any():
                counts_by_tag[f"pseudo_count/{name}"] = float(counts[np.isfinite(counts)].mean())
        return counts_by_tag


_SHOWN = 6


class NovelFrames:
    """Keeps the most novel frame of each of the most novel calls since the last picture.

    One frame per call, because neighbouring frames are nearly the same.
    """

    def __init__(self, bonus: Bonus) -> None:
        self._bonus = bonus
        self._best: list[tuple[float, list[torch.Tensor]]] = []

    def add(self, next_obs: Tree, raw: NumpyArray, valid: NumpyArray) -> None:
        bonuses = np.where(valid, raw, -np.inf)
        # A rollout has many steps in one call, so each env offers its best.
        envs = np.argsort(-bonuses.max(axis=0))[: min(_SHOWN, len(bonuses))]
        for env, time in zip(envs, bonuses.argmax(axis=0)[envs], strict=True):
            if valid[time, env] and (len(self._best) < _SHOWN or bonuses[time, env] > self._best[-1][0]):
                arrays = [
                    to_tensor(array[time, env]).clone() for array in self._bonus.observations.split(next_obs)
                ]
                self._best.append((bonuses[time, env], arrays))
                self._best.sort(key=lambda kept: -kept[0])
                del self._best[_SHOWN:]

    def pictures(self) -> dict[str, NumpyArray]:
        if not self._best:
            return {}
        codec = self._bonus.observations
        image = self._bonus.observations.images[0]
        arrays = [
            np.stack([to_numpy(part) for part in parts])
            for parts in zip(*(arrays for _, arrays in self._best), strict=True)
        ]
        self._best = []
        frames = to_numpy(image.newest_in_colour(to_tensor(arrays[codec.leaves.index(image)])))
        planes = frames if frames.shape[1] == 3 else frames[:, :1].repeat(3, axis=1)
        pictures = {"novelty/frames": tiled(list(planes.transpose(0, 2, 3, 1)))}
        for tag, maps in self._bonus.maps(codec.join(arrays)).items():
            pictures[tag] = tiled([heat(each) for each in maps])
        return pictures
