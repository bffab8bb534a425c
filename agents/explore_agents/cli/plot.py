"""`explore plot`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def command(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders that hold some.")],
    tags: Annotated[
        list[str] | None, Option("--tag", help="A curve to draw; give it again for more.")
    ] = None,
    out: Annotated[Path, Option(help="The picture: .png, .svg or .pdf.")] = Path("curves.png"),
) -> None:
    """Draw the curves of runs."""
    from explore_agents.runs.plots import plot

    plot(runs, tags or [], out)
    typer.echo(f"Wrote {out}")
