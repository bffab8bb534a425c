"""Curves with a value for each episode: its intrinsic return, and chosen entries of its last info."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray, to_numpy
from explore.logs.logger import Logger
from explore.steps.infos import entry, numbers

_MOST_PENDING = 256  # calls are summed together, which costs a wrapper's step far less
_PATIENCE = 100  # episodes, since some entries come only with a success


class IntrinsicReturns:
    """Sums each env's intrinsic rewards, and logs a sum once the next episode has opened."""

    def __init__(self, logger: Logger) -> None:
        self._logger, self._sums = logger, np.zeros(0)
        self._pending: list[tuple[NumpyArray, NumpyArray]] = []
        logger.before_writing.append(self._add_pending)

    def add(self, rewards: NumpyArray, first: Any) -> None:
        """Both are [T, N]. Steps without `first` tell nothing of episodes."""
        if first is None:
            return
        if len(self._sums) != rewards.shape[1]:
            self._add_pending()
            self._sums = np.full(rewards.shape[1], np.nan)  # until an episode has been seen to open
        self._pending.append((rewards.copy(), to_numpy(first).astype(bool)))
        if len(self._pending) >= _MOST_PENDING:
            self._add_pending()

    def _add_pending(self) -> None:
        if not self._pending:
            return
        rewards, first = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending = []
        # Each env's episodes are numbered from 0, the one that was open, in a row of `sums`.
        episode = first.cumsum(axis=0)
        envs = np.arange(len(self._sums))
        sums = np.zeros((len(envs), episode.max() + 1))
        np.add.at(sums, (envs, episode), rewards)
        sums[:, 0] += self._sums
        over = sums[np.arange(sums.shape[1]) < episode[-1, :, None]]
        self._logger.add("episode/intrinsic_return", over[~np.isnan(over)])
        self._sums = sums[envs, episode[-1]]


class InfoLog:
    """Logs `info/KEY`: the mean, over episodes, of an entry at their last step. A dict gets a curve per item."""

    def __init__(self, keys: Sequence[str], logger: Logger) -> None:
        self._keys, self._logger = keys, logger
        self._unseen, self._episodes = set(keys), 0

    def add(self, info: Any, done: NumpyArray) -> None:
        if not self._keys or not done.any():
            return
        final = entry(info, "final_info")  # where same-step autoreset puts it
        last = info if final is None else final
        for key in self._keys:
            for path in _leaves(last, (key,)):
                values = numbers(last, *path, num_envs=len(done))
                if values is not None and len(found := values[done & ~np.isnan(values)]):
                    self._logger.add("/".join(["info", *map(str, path)]), found)
                    self._unseen.discard(key)
        before = self._episodes
        self._episodes = self._episodes + int(done.sum())
        if self._unseen and before < _PATIENCE <= self._episodes:
            present = ", ".join(str(key) for key in _names(last) if not str(key).startswith("_"))
            warnings.warn(
                f"log_info names {min(self._unseen)!r}, but no episode has ended with a number there. "
                f"The latest info had: {present or 'nothing'}.",
                stacklevel=1,
            )


def _leaves(info: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """`path`, or the paths beneath it if it leads to a dict."""
    value = info
    for key in path:
        value = entry(value, key)
    if not (names := [name for name in _names(value) if not str(name).startswith("_")]):
        yield path
    for name in names:
        yield from _leaves(info, (*path, name))


def _names(info: Any) -> list[str]:
    if isinstance(info, Mapping):
        return list(info)
    rows = info if isinstance(info, list | tuple) or getattr(info, "dtype", None) == np.dtype(object) else ()
    return list({name: None for row in rows if isinstance(row, Mapping) for name in row})
