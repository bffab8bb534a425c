"""`explore list`."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer import Argument

_COMMON = ("seed", "device", "keys", "layout", "reading")


def command(
    name: Annotated[str | None, Argument(help="A bonus, agent, policy or config to show in full.")] = None,
) -> None:
    """Show the bonuses, agents, bandit policies, tasks and shipped configs."""
    import gymnasium

    from explore.bonuses.registry import BONUSES, option_defaults
    from explore.core.errors import unknown
    from explore_agents.runs.agents import AGENTS
    from explore_agents.runs.bandit_comparison import POLICIES, policy_options
    from explore_agents.runs.presets import presets, summary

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
        typer.echo(
            textwrap.fill(summary(path), 110, initial_indent=f"  {key:<27}", subsequent_indent=" " * 29)
        )


def _option_lines(defaults: Mapping[str, Any]) -> str:
    shown = (
        f"{option}={value if isinstance(value, int | float | str) else 'auto'}"
        for option, value in defaults.items()
    )
    return textwrap.fill(
        " ".join(shown), 110, initial_indent=" " * 14, subsequent_indent=" " * 14, break_on_hyphens=False
    )
