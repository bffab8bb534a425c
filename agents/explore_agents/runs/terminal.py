"""A run and its terminal: notices, the progress display, and Ctrl-C as a request to stop."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from explore_agents.core.agent import Agent

Report = Callable[[Agent, int], bool | None]
"""Called as a run goes on, with its agent and the steps that it is to reach. True stops the run."""

_SECONDS_BETWEEN_LINES = 15


def say(text: str) -> None:
    print(text, file=sys.stderr)


def score_text(score: float | None) -> str:
    if score is None:
        return "none"
    return f"{score:,.0f}" if 999.5 <= abs(score) < 1e15 else f"{score:z.4g}"


@contextmanager
def progress_display() -> Iterator[Report]:
    """A live bar in a terminal, and a line now and then in a log."""
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    bar = Progress(
        BarColumn(20), TextColumn("{task.description}"), console=console, disable=not console.is_terminal
    )
    task = bar.add_task("starting", total=None)
    first: tuple[float, int] | None = None
    last_line = -float("inf")

    def report(agent: Agent, total: int) -> None:
        nonlocal first, last_line
        now = time.monotonic()
        if first is None:  # the first round includes start-up, so the rate is measured from its end
            first = now, agent.steps
            return
        rate = max((agent.steps - first[1]) / (now - first[0]), 1e-3)
        score = score_text(agent.episode_return)
        seconds = max(total - agent.steps, 0) / rate
        left = timedelta(seconds=round(seconds)) if seconds < 1e8 else "years"
        line = f"{agent.steps:,}/{total:,}  {rate:,.0f} steps/s  score {score}  {left} left"
        bar.update(task, total=total, completed=agent.steps, description=line)
        if not console.is_terminal and now - last_line >= _SECONDS_BETWEEN_LINES:
            console.print(line)
            last_line = now

    with bar:
        yield report


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first SIGINT or SIGTERM sets. A second signal acts as it normally would."""
    stop = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def put_back() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        stop.set()
        put_back()

    for number in usual:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        put_back()
