"""`explore train`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option


def command(
    config: Annotated[Path | None, Argument(help="A YAML config. The options below override it.")] = None,
    env: Annotated[str | None, Option(help="A Gymnasium id, module:id or module:callable.")] = None,
    bonus: Annotated[str | None, Option(help="A bonus's name, module:Class, or none.")] = None,
    agent: Annotated[str | None, Option(help="The learner; ppo unless set.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Agent steps over all envs, such as 5e5.")] = None,
    seed: Annotated[int | None, Option(help="Fixes every random choice.")] = None,
    beta: Annotated[float | None, Option(help="The bonus's coefficient.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")] = None,
    out: Annotated[str | None, Option(help="The run folder; a new one under runs/ unless set.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any config value, such as env_options.size=20."),
    ] = None,
) -> None:
    """Train an agent, and write its curves, checkpoints and summary to a run folder."""
    from explore_agents.cli.progress import progress_display
    from explore_agents.runs.config import load_config
    from explore_agents.runs.training import run

    named = {
        "env": env,
        "bonus": bonus,
        "agent": agent,
        "seed": seed,
        "beta": beta,
        "device": device,
        "out": out,
    }
    overrides = parse_settings([*(settings or []), *([] if steps is None else [f"steps={steps}"])])
    chosen = load_config(
        config, overrides | {key: value for key, value in named.items() if value is not None}
    )
    with progress_display(chosen.steps) as report:
        summary = run(chosen, report)
    _say_goodbye(summary)


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """KEY=VALUE arguments, with each value read as YAML."""
    from explore.errors import InputError
    from explore_agents.runs.yaml_files import parse_yaml

    values = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}.")
        values[key.strip()] = parse_yaml(text, f"The value of {key}")
    return values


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
    # Outside an activated environment, the bare name would not be found.
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    tensorboard = "tensorboard" if shutil.which("tensorboard") or not beside_python else beside_python
    typer.echo("To see the curves, run this and open http://localhost:6006")
    typer.echo(f"  {shlex.join([tensorboard, '--logdir', summary['out']])}")
