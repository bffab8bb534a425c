"""`explore train`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from explore_agents.cli import options


def command(
    config: options.Config = None,
    env: options.Env = None,
    bonus: options.Bonus = None,
    agent: Annotated[str | None, Option(help="The learner's name, or module:Class; ppo unless set.")] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="The run's total steps over all envs, such as 5e5.")
    ] = None,
    seed: options.Seed = None,
    beta: options.Beta = None,
    device: options.Device = None,
    out: Annotated[str | None, Option(help="The run folder; a new one under runs/ unless set.")] = None,
    resume: Annotated[Path | None, Option(help="A run folder to go on with.")] = None,
    settings: options.Settings = None,
    eval_every: Annotated[
        str | None, Option(metavar="N", help="Evaluate this often, and keep the best checkpoint.")
    ] = None,
) -> None:
    """Train an agent, and write its curves, checkpoints and summary to a run folder."""
    from explore.models.memory import keep_freed_memory
    from explore_agents.cli.progress import progress_display
    from explore_agents.runs.training import run

    texts = {"env": env, "bonus": bonus, "agent": agent, "device": device, "out": out}
    overrides = options.overrides(
        settings, texts, {"steps": steps, "seed": seed, "beta": beta, "eval_every": eval_every}
    )
    keep_freed_memory()
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first rank speaks for all
        run(config, resume, overrides)
        return
    with progress_display() as report:
        summary = run(config, resume, overrides, report)
    _say_goodbye(summary)


def _say_goodbye(summary: dict[str, Any]) -> None:
    score = summary["episode_return"]
    games = min(summary["episodes"], 100)
    typer.echo(
        f"{'Finished' if summary['finished'] else 'Stopped after'} {summary['steps']:,} steps "
        f"in {summary['seconds']:,.0f} s ({summary['steps_per_second']:,.0f} a second). "
        + (
            "No episode has ended yet."
            if score is None
            else f"Mean score of the last {games} episodes: {score:.4g}."
        )
    )
    if not summary["finished"]:
        typer.echo(f"To go on: {shlex.join(['explore', 'train', '--resume', summary['out']])}")
    # Outside an activated environment, the bare name would not be found.
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    tensorboard = "tensorboard" if shutil.which("tensorboard") or not beside_python else beside_python
    typer.echo("To see the curves, run this and open http://localhost:6006")
    typer.echo(f"  {shlex.join([tensorboard, '--logdir', summary['out']])}")
