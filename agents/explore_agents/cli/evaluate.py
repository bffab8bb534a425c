"""`explore eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def command(
    run: Annotated[Path, Argument(help="A run folder.")],
    episodes: Annotated[int, Option(help="How many to play.")] = 30,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    gif: Annotated[Path | None, Option(help="Film one more episode, with the bonus traced beneath.")] = None,
    gif_steps: Annotated[int, Option(help="The most steps to film.")] = 1000,
    deterministic: Annotated[bool, Option("--deterministic", help="Always take the best action.")] = False,
    max_steps: Annotated[int, Option(help="Cut an episode short after this many steps.")] = 27_000,
    seed: Annotated[int, Option(help="Fixes the episodes and the actions.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    best: Annotated[
        bool, Option("--best", help="Play the checkpoint that did best under eval_every.")
    ] = False,
) -> None:
    """Play a run's newest checkpoint, and report its true score. The run is not changed."""
    from explore_agents.runs.evaluation import evaluate

    result = evaluate(
        run,
        episodes,
        seed=seed,
        deterministic=deterministic,
        max_steps=max_steps,
        device=device,
        gif=gif,
        gif_steps=gif_steps,
        best=best,
    )
    if as_json:
        typer.echo(json.dumps(result))
        return
    typer.echo(
        f"Mean score of {episodes} episode{'s' * (episodes > 1)}, after {result['steps']:,} steps of training: "
        f"{result['episode_return']:.4g} (deviation {round(result['episode_return_std'], 9):.3g}, "
        f"from {min(result['returns']):.4g} to {max(result['returns']):.4g})."
    )
    if gif is not None:
        typer.echo(f"Wrote {gif}")
