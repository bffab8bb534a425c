"""`explore check`."""

from typing import Annotated

import typer
from typer import Option

from explore_agents.cli import options


def command(
    config: options.Config = None,
    env: options.Env = None,
    bonus: options.Bonus = None,
    beta: options.Beta = None,
    seed: options.Seed = None,
    steps: Annotated[int, Option(min=1024, help="Steps of random play.")] = 8192,
    seconds: Annotated[float, Option(help="Stop sooner, after about this long.")] = 5.0,
    settings: options.Settings = None,
) -> None:
    """Tell in seconds whether a bonus suits an env. Exits with 1 if it does not."""
    from explore_agents.runs.config import load_config
    from explore_agents.runs.diagnosis import diagnose

    chosen = load_config(
        config, options.overrides(settings, {"env": env, "bonus": bonus}, {"beta": beta, "seed": seed})
    )
    played, findings = diagnose(chosen, steps, seconds)
    typer.echo(f"{chosen.bonus} on {chosen.env}, after {played:,} random steps:")
    for question, evidence, remedy in findings:
        verdict = typer.style("ok     ", "green") if remedy is None else typer.style("PROBLEM", "red")
        typer.echo(
            f"  {verdict}  {question:<28}{evidence}" + ("" if remedy is None else f"\n{'':11}{remedy}")
        )
    if any(finding.remedy for finding in findings):
        raise typer.Exit(1)
    typer.echo("The pair looks sound.")
