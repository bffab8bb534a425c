"""`explore report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def command(
    runs: Annotated[list[Path], Argument(help="Sweeps, runs, or folders that hold some.")],
    out: Annotated[Path | None, Option(help="The folder to write; report/ in the first unless set.")] = None,
    solved_at: Annotated[float | None, Option(help="The score that solves a task.")] = None,
) -> None:
    """Compare runs over their seeds, in tables and pictures."""
    from explore_agents.runs.reports.writing import report

    path = report(runs, out, solved_at=solved_at)
    typer.echo(f"{path.read_text('utf-8')}\nWrote {path}")
