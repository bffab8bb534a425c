"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Config = Annotated[
    Path | None, Argument(help="A YAML file, or a shipped config's name. The options below override it.")
]
Env = Annotated[str | None, Option(help="A Gymnasium id, module:id or module:callable.")]
Bonus = Annotated[str | None, Option(help="A bonus's name, module:Class, or none.")]
Beta = Annotated[str | None, Option(metavar="X", help="The bonus's coefficient, or auto.")]
Seed = Annotated[str | None, Option(metavar="N", help="Fixes every random choice.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any config value, such as env_options.size=20."),
]


def overrides(
    settings: list[str] | None, texts: dict[str, str | None], numbers: dict[str, str | None]
) -> dict[str, Any]:
    """Config values from --set and from flags. `texts` stay as typed; the others are read as YAML."""
    from explore.core.errors import InputError
    from explore_agents.runs.yaml_files import parse_yaml

    values: dict[str, Any] = {key: text for key, text in texts.items() if text is not None}
    for setting in [
        *(settings or []),
        *(f"{key}={text}" for key, text in numbers.items() if text is not None),
    ]:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}.")
        if key in values:
            raise InputError(f"The key {key!r} is repeated on the command line.")
        values[key] = parse_yaml(text, f"The value of {key}", key)
    return values
