"""Timing two sides against each other."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from typing import NamedTuple

import psutil
import torch

Side = Callable[[], Iterator[int | tuple[int, float]]]
"""A generator that does one repeat per item. It yields the units done, or those and the seconds to count."""


class Result(NamedTuple):
    rate: float
    """Units a second, the median over repeats."""
    megabytes: float
    """Peak memory, beyond the libraries and recorded frames that every side starts with."""
    start_up: float
    """Seconds for construction and the first repeat, less a usual repeat."""


def compare(sides: list[Side], repeats: int, prepare: Callable[[], None] | None = None) -> list[Result]:
    """Each side has a process of its own, and they take turns, so that a slow spell of the machine hits all.

    Each process calls `prepare` first, which counts for neither time nor memory.
    """
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare) for _ in sides]
    try:
        started = [pool.submit(_start, side).result() for pool, side in zip(pools, sides, strict=True)]
        rounds = [
            [_watch(pool, *start) for pool, start in zip(pools, started, strict=True)]
            for _ in range(1 + repeats)
        ]
    finally:
        for pool in pools:
            pool.shutdown()
    results = []
    for turns in zip(*rounds, strict=True):
        rates, walls, peaks = zip(*turns, strict=True)
        start_up = max(walls[0] - statistics.median(walls[1:]), 0)
        results.append(Result(statistics.median(rates[1:]), max(peaks), start_up))
    return results


def _watch(pool: ProcessPoolExecutor, pid: int, memory_before: int) -> tuple[float, float, float]:
    """One repeat's rate, seconds and peak megabytes. Memory is sampled, as systems share no counter of the peak."""
    process, repeat, peak = psutil.Process(pid), pool.submit(_repeat), memory_before
    while wait([repeat], 0.01).not_done:
        peak = max(peak, process.memory_info().rss)
    return *repeat.result(), (max(peak, process.memory_info().rss) - memory_before) / 1e6


def _start(side: Side) -> tuple[int, int]:
    global _work
    _work = side()
    return os.getpid(), psutil.Process().memory_info().rss


def _repeat() -> tuple[float, float]:
    start = time.perf_counter()
    done = next(_work)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    wall = time.perf_counter() - start
    units, seconds = done if isinstance(done, tuple) else (done, wall)
    return units / seconds, wall
