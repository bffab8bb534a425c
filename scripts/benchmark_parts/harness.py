"""Timing two sides against each other."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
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


def compare(sides: list[Side], repeats: int) -> list[Result]:
    """Each side has a process of its own, and they take turns, so that a slow spell of the machine hits all."""
    global _sides
    _sides = sides
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("fork")) for _ in sides]
    try:
        rounds = [
            [pool.submit(_repeat, i).result() for i, pool in enumerate(pools)] for _ in range(1 + repeats)
        ]
    finally:
        for pool in pools:
            pool.shutdown()
    results = []
    for first, *later in zip(*rounds, strict=True):
        rates, walls, peaks = zip(*later, strict=True)
        results.append(
            Result(statistics.median(rates), peaks[-1], max(first[1] - statistics.median(walls), 0))
        )
    return results


def in_a_process(function: Callable, *arguments):
    """The benchmark's own process starts no threads, because it is forked for every side."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


_sides: list[Side] = []
_running: tuple[Iterator, int] | None = None


def _repeat(index: int) -> tuple[float, float, float]:
    global _running
    _running = _running or (_sides[index](), psutil.Process().memory_info().rss)
    work, memory_before = _running
    start = time.perf_counter()
    done = next(work)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    wall = time.perf_counter() - start
    units, seconds = done if isinstance(done, tuple) else (done, wall)
    return (
        units / seconds,
        wall,
        (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - memory_before) / 1e6,
    )
