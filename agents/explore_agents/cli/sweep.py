"""`explore sweep`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from explore_agents.cli import options, report


def command(
    config: options.Config = None,
    envs: Annotated[list[str] | None, Option("--env", help="An env; give it again for more.")] = None,
    bonuses: Annotated[
        list[str] | None, Option("--bonus", help="A bonus, or none; give it again for more.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="N", help="How many, or a list such as [7,8,9]; 5 unless set.")
    ] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Each run's steps, such as 5e5.")] = None,
    out: Annotated[str | None, Option(help="The sweep's folder; runs/sweep unless set.")] = None,
    cores: Annotated[
        int | None, Option(help="How many of this machine's cores to use; all unless set.")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to run on, or auto.")] = None,
    settings: options.Settings = None,
) -> None:
    """Train envs × bonuses × options × seeds, and report. The same command goes on where it stopped."""
    from explore_agents.runs.sweeps.running import sweep

    overrides = options.overrides(settings, {"out": out}, {"seeds": seeds, "steps": steps})
    overrides |= {key: names for key, names in {"envs": envs, "bonuses": bonuses}.items() if names}
    outcome = sweep(config, cores=cores, ray=ray, **overrides)
    if outcome["unfinished"]:
        typer.echo(f"Stopped with {len(outcome['unfinished'])} runs to go. The same command goes on.")
    elif outcome["finished"]:
        report.command([Path(outcome["out"])])
    for folder, cause in outcome["failed"].items():
        typer.echo(f"Failed: {folder}: {cause}", err=True)
    if outcome["failed"] or outcome["unfinished"]:
        raise typer.Exit(1)
