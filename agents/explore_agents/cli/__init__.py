"""The `explore` command. Each subcommand imports torch only when it runs, which keeps `--help` quick."""

import sys
from pathlib import Path

import typer

from explore_agents.cli import bandit, check, evaluate, listing, plot, report, sweep, train

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("train")(train.command)
app.command("eval")(evaluate.command)
app.command("check")(check.command)
app.command("plot")(plot.command)
app.command("sweep")(sweep.command)
app.command("report")(report.command)
app.command("bandit")(bandit.command)
app.command("list")(listing.command)


@app.callback()
def explore() -> None:
    """Train reinforcement learning agents with exploration bonuses."""


def main() -> None:
    sys.path.append(str(Path.cwd()))  # so that module:callable finds the user's own files
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        from explore.core.errors import InputError

        if not isinstance(error, InputError | OSError | MemoryError):
            raise
        typer.echo("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]), err=True)
        sys.exit(2)
