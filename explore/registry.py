"""Bonuses by name."""

import inspect
from typing import Any

from gymnasium import Space

from explore.bonus import Bonus
from explore.bonuses.ae_hash import AEHash
from explore.bonuses.bass import BASS
from explore.bonuses.count import Count
from explore.bonuses.cts import CTS
from explore.bonuses.empowerment import Empowerment
from explore.bonuses.icm import ICM
from explore.bonuses.pixelcnn import PixelCNN
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.vime import VIME
from explore.errors import InputError, unknown
from explore.imports import import_object

BONUSES: dict[str, type[Bonus]] = {
    "count": Count,
    "simhash": SimHash,
    "cts": CTS,
    "pixelcnn": PixelCNN,
    "icm": ICM,
    "rnd": RND,
    "vime": VIME,
    "bass": BASS,
    "ae-hash": AEHash,
    "empowerment": Empowerment,
}


def register_bonus(name: str, cls: type[Bonus]) -> None:
    """Make `cls` usable wherever a bonus is named."""
    if not (isinstance(cls, type) and issubclass(cls, Bonus)):
        raise InputError(f"Only a subclass of explore.Bonus can be registered, not {cls!r}.")
    if name.lower() == "none" or BONUSES.setdefault(name.lower(), cls) is not cls:
        raise InputError(f"The bonus name {name!r} is taken.")


def make_bonus(
    name: str | type[Bonus], observation_space: Space[Any], action_space: Space[Any], **options: Any
) -> Bonus:
    """Build a bonus for the spaces of one env.

    Args:
        name: a registered name in any letter case, "module:Class", or a subclass of `Bonus`.
        options: `seed`, `device`, `keys`, `layout` and the bonus's own.
    """
    cls = bonus_class(name)
    known = option_defaults(cls)
    for option in options:
        if option not in known:
            raise unknown(f"{cls.__name__} option", option, known)
    for option, default in known.items():
        if default is inspect.Parameter.empty and option not in options:
            raise InputError(f"{cls.__name__} needs the option {option!r}.")
    return cls(observation_space, action_space, **options)


def bonus_class(name: str | type[Bonus]) -> type[Bonus]:
    found: object = name
    if isinstance(name, str):
        found = import_object(name) if ":" in name else BONUSES.get(name.strip().lower())
    if found is None:
        raise unknown("bonus", name, BONUSES)
    if not (isinstance(found, type) and issubclass(found, Bonus)):
        raise InputError(f"A bonus is a name ({', '.join(BONUSES)}) or an explore.Bonus, not {found!r}.")
    return found


def option_defaults(cls: type, after: int = 2) -> dict[str, Any]:
    """The keywords that `cls` takes, following `**common` up through its base classes.

    The first `after` arguments, such as a bonus's two spaces, are no options.
    """
    options: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())
            after_spaces = [p for p in parameters[1 + after :] if p.kind is p.POSITIONAL_OR_KEYWORD]
            named = after_spaces + [p for p in parameters if p.kind is p.KEYWORD_ONLY]
            options = {p.name: p.default for p in named} | options
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return options
