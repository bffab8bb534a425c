"""`explore bandit`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def command(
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
        typer.echo(
            f"{text:<{width}}  {result.regret[-1]:9.2f}  {1.96 * result.regret_error[-1]:7.2f}  {share:.1%}"
        )
    if fixed and problem == "bernoulli":
        typer.echo(f"UCB1's bound is {ucb1_bound(fixed, steps):.1f}.")
    comparison.draw_regret(results, example, fixed, out)
    typer.echo(f"Wrote {out}")
