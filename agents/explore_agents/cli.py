"""The `explore` command. Each subcommand imports torch only when it runs, which keeps `--help` quick."""

import inspect
import io
import json
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"explore {metadata.version('explore-rl')}")
        raise typer.Exit


@app.callback()
def explore(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train reinforcement learning agents with exploration bonuses."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's own encoding has no √
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        from explore.core.errors import InputError

        if not isinstance(error, InputError | OSError | MemoryError):
            raise
        typer.echo("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]), err=True)
        sys.exit(2)


Config = Annotated[
    Path | None, Argument(help="A YAML file, or a shipped config's name. The options below override it.")
]
Env = Annotated[str | None, Option(help="A Gymnasium id, module:id or module:callable.")]
Bonus = Annotated[str | None, Option(help="A bonus's name, module:Class, or none.")]
Beta = Annotated[str | None, Option(metavar="X", help="The bonus's coefficient, or auto.")]
Seed = Annotated[str | None, Option(metavar="N", help="Fixes every random choice.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Init = Annotated[str | None, Option(metavar="RUN", help="A run folder whose policy to start from.")]
Run = Annotated[Path, Argument(help="A run folder.")]
Best = Annotated[bool, Option("--best", help="Take the checkpoint that did best under eval_every.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any config value, such as env_options.size=20."),
]


def read_overrides(
    settings: list[str] | None, texts: dict[str, str | None], numbers: dict[str, str | None]
) -> dict[str, Any]:
    """Config values from --set and from flags. `texts` stay as typed; the others are read as YAML."""
    from explore.core.errors import InputError
    from explore_agents.runs.files import parse_yaml

    values: dict[str, Any] = {key: text for key, text in texts.items() if text is not None}
    flags = [f"{key}={text}" for key, text in numbers.items() if text is not None]
    for setting in [*(settings or []), *flags]:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}.")
        if key in values:
            raise InputError(f"The key {key!r} is repeated on the command line.")
        values[key] = parse_yaml(text, f"The value of {key}", key)
    return values


@app.command("train")
def train_command(
    config: Config = None,
    env: Env = None,
    bonus: Bonus = None,
    agent: Annotated[str | None, Option(help="The learner's name, or module:Class; ppo unless set.")] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="The run's total steps over all envs, such as 5e5.")
    ] = None,
    seed: Seed = None,
    beta: Beta = None,
    device: Device = None,
    out: Annotated[str | None, Option(help="The run folder; a new one under runs/ unless set.")] = None,
    resume: Annotated[Path | None, Option(help="A run folder to go on with.")] = None,
    init: Init = None,
    settings: Settings = None,
    eval_every: Annotated[
        str | None, Option(metavar="N", help="Evaluate this often, and keep the best checkpoint.")
    ] = None,
) -> None:
    """Train an agent, and write its curves, checkpoints and summary to a run folder."""
    from explore_agents.core.memory import keep_freed_memory
    from explore_agents.runs.terminal import progress_display
    from explore_agents.runs.training import run

    texts = {"env": env, "bonus": bonus, "agent": agent, "device": device, "out": out, "init": init}
    numbers = {"steps": steps, "seed": seed, "beta": beta, "eval_every": eval_every}
    overrides = read_overrides(settings, texts, numbers)
    keep_freed_memory()
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first rank speaks for all
        run(config, resume, overrides)
        return
    with progress_display() as report:
        summary = run(config, resume, overrides, report)
    _say_goodbye(summary)


def _say_goodbye(summary: dict[str, Any]) -> None:
    from explore_agents.runs.terminal import score_text

    scores = "The env gives no true score." if summary["episodes"] else "No episode has ended yet."
    if (score := summary["episode_return"]) is not None:
        scores = f"Mean score of the last {min(summary['episodes'], 100)} episodes: {score_text(score)}."
    typer.echo(
        f"{'Finished' if summary['finished'] else 'Stopped after'} {summary['steps']:,} steps "
        f"in {summary['seconds']:,.0f} s ({summary['steps_per_second']:,.0f} a second). {scores}"
    )
    if not summary["finished"]:
        typer.echo(f"To go on: {shlex.join(['explore', 'train', '--resume', summary['out']])}")
    # Outside an activated environment, the bare name would not be found.
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    tensorboard = "tensorboard" if shutil.which("tensorboard") or not beside_python else beside_python
    typer.echo("To see the curves, run this and open http://localhost:6006")
    typer.echo(f"  {shlex.join([tensorboard, '--logdir', summary['out']])}")


@app.command("eval")
def evaluate_command(
    run: Run,
    episodes: Annotated[int, Option(help="How many to play.")] = 30,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    gif: Annotated[
        Path | None, Option("--gif", "--video", help="Film one more episode to a .gif or .mp4 file.")
    ] = None,
    gif_steps: Annotated[int, Option(help="The most steps to film.")] = 1000,
    deterministic: Annotated[bool, Option("--deterministic", help="Always take the best action.")] = False,
    max_steps: Annotated[int | None, Option(help="Cut an episode short after this many steps.")] = None,
    seed: Annotated[int, Option(help="Fixes the episodes and the actions.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    best: Best = False,
) -> None:
    """Play a run's newest checkpoint, and report its true score. The run is not changed."""
    from explore_agents.runs.evaluation import evaluate
    from explore_agents.runs.terminal import score_text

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
    mean, deviation, least, most = map(
        score_text,
        (
            result["episode_return"],
            round(result["episode_return_std"], 9),
            min(result["returns"]),
            max(result["returns"]),
        ),
    )
    typer.echo(
        f"Mean score of {episodes} episode{'s' * (episodes > 1)}, after {result['steps']:,} steps of training: "
        f"{mean} (deviation {deviation}, from {least} to {most})."
    )
    if result["cut_short"]:
        typer.echo(f"Cut short before their end: {result['cut_short']}.")
    if gif is not None:
        typer.echo(f"Wrote {gif}")


@app.command("export")
def export_command(
    run: Run, file: Annotated[Path, Argument(help="The .onnx file to write.")], best: Best = False
) -> None:
    """Write a run's policy, with its preprocessing, for onnxruntime."""
    from explore_agents.runs.export import export

    metadata = export(run, file, best=best)
    typer.echo(f"Wrote {file}")
    if metadata["action_repeat"] != "1":
        typer.echo(f"Hold each action for {metadata['action_repeat']} steps, as in training.")
    if "obs_mean" in metadata:
        typer.echo(
            "It takes the env's final observations. NormalizeObservation's statistics are in its metadata."
        )


@app.command("trust")
def trust_command(run: Run) -> None:
    """Allow the code that a run's config names, so that a run from elsewhere can be opened."""
    from explore_agents.runs.starting import trust

    typer.echo(f"Allowed: {', '.join(map(repr, trust(run))) or 'nothing, as it names no code that is here'}.")


@app.command("check")
def check_command(
    config: Config = None,
    env: Env = None,
    bonus: Bonus = None,
    beta: Beta = None,
    seed: Seed = None,
    steps: Annotated[int, Option(min=1024, help="Steps of random play.")] = 8192,
    seconds: Annotated[float, Option(help="Stop sooner, after about this long.")] = 5.0,
    settings: Settings = None,
) -> None:
    """Tell in seconds whether a bonus suits an env. Exits with 1 if it does not."""
    from explore_agents.runs.diagnosis import diagnose
    from explore_agents.runs.starting import new_config

    overrides = read_overrides(settings, {"env": env, "bonus": bonus}, {"beta": beta, "seed": seed})
    chosen = new_config(config, overrides)
    played, findings = diagnose(chosen, steps, seconds)
    typer.echo(f"{chosen.bonus} on {chosen.env}, after {played:,} random steps:")
    for question, evidence, remedy in findings:
        verdict = typer.style("ok     ", "green") if remedy is None else typer.style("PROBLEM", "red")
        typer.echo(f"  {verdict}  {question:<28}{evidence}")
        if remedy is not None:
            typer.echo(f"{'':11}{remedy}")
    if any(finding.remedy for finding in findings):
        raise typer.Exit(1)
    typer.echo("The pair looks sound.")


@app.command("plot")
def plot_command(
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


@app.command("sweep")
def sweep_command(
    config: Config = None,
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
    init: Init = None,
    settings: Settings = None,
) -> None:
    """Train envs × bonuses × options × seeds, and report. The same command goes on where it stopped."""
    from explore_agents.runs.sweep import sweep

    overrides = read_overrides(settings, {"out": out, "init": init}, {"seeds": seeds, "steps": steps})
    overrides |= {key: names for key, names in {"envs": envs, "bonuses": bonuses}.items() if names}
    outcome = sweep(config, cores=cores, ray=ray, **overrides)
    if outcome["unfinished"]:
        typer.echo(f"Stopped with {len(outcome['unfinished'])} runs to go. The same command goes on.")
    elif outcome["finished"]:
        report_command([Path(outcome["out"])])
    for folder, cause in outcome["failed"].items():
        typer.echo(f"Failed: {folder}: {cause}", err=True)
    if outcome["failed"] or outcome["unfinished"]:
        raise typer.Exit(1)


@app.command("report")
def report_command(
    runs: Annotated[list[Path], Argument(help="Sweeps, runs, or folders that hold some.")],
    out: Annotated[Path | None, Option(help="The folder to write; report/ in the first unless set.")] = None,
    solved_at: Annotated[float | None, Option(help="The score that solves a task.")] = None,
) -> None:
    """Compare runs over their seeds, in tables and pictures."""
    from explore_agents.runs.report import report

    path = report(runs, out, solved_at=solved_at)
    typer.echo(f"{path.read_text('utf-8')}\nWrote {path}")


@app.command("bandit")
def bandit_command(
    problem: Annotated[str, Option(help="bernoulli, gaussian or drifting.")] = "bernoulli",
    policies: Annotated[
        list[str] | None, Option("--policy", help="Such as thompson or ucb1:c=2; give it again for more.")
    ] = None,
    means: Annotated[str | None, Option(help="Such as 0.9,0.6. Otherwise each run draws its own.")] = None,
    arms: Annotated[int, Option(help="How many, unless --means says.")] = 10,
    runs: Annotated[int, Option(help="Independent problems to average over.")] = 1000,
    steps: Annotated[int, Option(min=1, max=10**8, help="Rounds in each.")] = 1000,
    seed: Annotated[int, Option(min=0, help="Fixes the problems and the policies' choices.")] = 0,
    out: Annotated[Path, Option(help="The picture: .png, .svg or .pdf.")] = Path("regret.png"),
) -> None:
    """Compare bandit policies, and draw their regret. `explore list` names them."""
    from explore.core.errors import InputError
    from explore_agents.bandits import simulate, ucb1_bound
    from explore_agents.runs import bandit_comparison as comparison
    from explore_agents.runs.plots import check_picture_path

    check_picture_path(out)
    try:
        fixed = None if means is None else [float(mean) for mean in means.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--means takes numbers with commas between, not {means!r}.") from None
    problem = problem.lower()
    example = comparison.make_problem(problem, fixed, arms, runs, seed)
    built = {
        text: comparison.make_policy(text, example, steps, seed)
        for text in policies or comparison.PROBLEMS[problem][1]
    }
    # Every policy meets the same problems.
    results = {
        text: simulate(policy, comparison.make_problem(problem, fixed, arms, runs, seed), steps)
        for text, policy in built.items()
    }
    width = max(len("policy"), *map(len, results))
    typer.echo(f"{'policy':<{width}}  {'regret':>9}  {'± 95%':>7}  best arm in the last tenth")
    for text, result in results.items():
        share = result.optimal[-max(steps // 10, 1) :].mean()
        margin = 1.96 * result.regret_error[-1]
        typer.echo(f"{text:<{width}}  {result.regret[-1]:9.2f}  {margin:7.2f}  {share:.1%}")
    if fixed and problem == "bernoulli":
        typer.echo(f"UCB1's bound is {ucb1_bound(fixed, steps):.1f}.")
    comparison.draw_regret(results, example, fixed, out)
    typer.echo(f"Wrote {out}")


_COMMON = ("seed", "device", "keys", "layout", "reading")


@app.command("list")
def list_command(
    name: Annotated[str | None, Argument(help="A bonus, agent, policy or config to show in full.")] = None,
) -> None:
    """Show the bonuses, agents, bandit policies, tasks and shipped configs."""
    import gymnasium

    from explore.bonuses.registry import BONUSES, option_defaults
    from explore.core.errors import unknown
    from explore_agents.runs.bandit_comparison import POLICIES, policy_options
    from explore_agents.runs.config import AGENTS
    from explore_agents.runs.files import presets, summary

    bonuses = {key: (cls, option_defaults(cls)) for key, cls in BONUSES.items()}
    agents = {
        key: (cls, {option: field.default for option, field in cls.settings_class.model_fields.items()})
        for key, cls in AGENTS.items()
    }
    policies = {key: (cls, policy_options(cls)) for key, cls in POLICIES.items()}
    shipped = presets()
    if name is not None and name.lower() in shipped:
        typer.echo(shipped[name.lower()].read_text("utf-8"), nl=False)
        return
    if name is not None:
        known = {**bonuses, **agents, **policies}
        if name.lower() not in known:
            raise unknown("name", name, [*known, *shipped])
        cls, defaults = known[name.lower()]
        typer.echo(f"{inspect.getdoc(cls)}\n\nOptions:\n{_option_lines(defaults)}")
        return
    for title, entries in (
        ("Bonuses (bonus_options)", bonuses),
        ("Agents (agent_options)", agents),
        ("Bandit policies (explore bandit --policy NAME:OPTION=VALUE)", policies),
    ):
        typer.secho(title, bold=True)
        for key, (cls, defaults) in entries.items():
            typer.echo(f"  {key + ' ':<12}{(inspect.getdoc(cls) or '').partition(chr(10))[0]}")
            if own := {option: value for option, value in defaults.items() if option not in _COMMON}:
                typer.echo(_option_lines(own))
        typer.echo()
    typer.echo(
        f"Bonuses and agents also take {', '.join(_COMMON)}. 'auto' is unset, or chosen from the spaces.\n"
    )
    typer.secho("Tasks (beside any Gymnasium id)", bold=True)
    typer.echo("\n".join(f"  {env}" for env in gymnasium.registry if env.startswith("explore/")))
    typer.secho("\nConfigs (explore train NAME; `explore list NAME` prints one)", bold=True)
    for key, path in shipped.items():
        lines = textwrap.fill(summary(path), 110, initial_indent=f"  {key:<27}", subsequent_indent=" " * 29)
        typer.echo(lines)


def _option_lines(defaults: Mapping[str, Any]) -> str:
    shown = (
        f"{option}={value if isinstance(value, int | float | str) else 'auto'}"
        for option, value in defaults.items()
    )
    return textwrap.fill(
        " ".join(shown), 110, initial_indent=" " * 14, subsequent_indent=" " * 14, break_on_hyphens=False
    )
