"""Bonuses by name, or by a formula such as "count + 0.2 * e3b * rnd"."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from gymnasium import Space

from explore.bonuses.ae_hash import AEHash
from explore.bonuses.auto import Auto
from explore.bonuses.bass import BASS
from explore.bonuses.cfn import CFN
from explore.bonuses.composite import Normalized, PerReward, Product, Sum, leaves
from explore.bonuses.count import Count
from explore.bonuses.cts import CTS
from explore.bonuses.disagreement import Disagreement
from explore.bonuses.e3b import E3B
from explore.bonuses.empowerment import Empowerment
from explore.bonuses.etd import ETD
from explore.bonuses.first_visit import FirstVisit
from explore.bonuses.icm import ICM
from explore.bonuses.ngu import NGU
from explore.bonuses.noveld import NovelD
from explore.bonuses.pixelcnn import PixelCNN
from explore.bonuses.re3 import RE3
from explore.bonuses.ride import RIDE
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.tiles import Tiles
from explore.bonuses.vime import VIME
from explore.core.bonus import Bonus
from explore.core.errors import InputError, integer, unknown
from explore.core.imports import import_object
from explore.core.unlisted import is_ours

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
    "e3b": E3B,
    "noveld": NovelD,
    "ride": RIDE,
    "ngu": NGU,
    "etd": ETD,
    "re3": RE3,
    "disagreement": Disagreement,
    "cfn": CFN,
    "tiles": Tiles,
    "first-visit": FirstVisit,
    "auto": Auto,
}
_ANY_BONUS = {"per_reward": 1}

BonusChoice: TypeAlias = str | type[Bonus] | Bonus


def register_bonus(name: str, cls: type[Bonus]) -> None:
    """Make `cls` usable wherever a bonus is named."""
    if not (isinstance(cls, type) and issubclass(cls, Bonus)):
        raise InputError(f"Only a subclass of explore.Bonus can be registered, not {cls!r}.")
    if is_formula(name):
        raise InputError(f"A bonus's name cannot hold + or *, as {name!r} does.")
    if name.lower() == "none" or BONUSES.setdefault(name.lower(), cls) is not cls:
        raise InputError(f"The bonus name {name!r} is taken.")


def make_bonus(
    name: str | type[Bonus], observation_space: Space[Any], action_space: Space[Any], **options: Any
) -> Bonus:
    """Build a bonus for the spaces of one env.

    Args:
        name: a registered name in any letter case, "module:Class", a subclass of `Bonus`, or a formula
            such as "count + 0.2 * rnd".
        options: `seed`, `device`, `keys`, `layout` and the bonus's own. In a formula, a part's own go
            in a dict under its name. `per_reward=n` gives a `PerReward` of n copies.
    """
    if "per_reward" in options:
        copies = integer("per_reward", options.pop("per_reward"))
        bonus = make_bonus(name, observation_space, action_space, **options)
        return bonus if copies == 1 else PerReward(bonus, copies)
    if isinstance(name, str) and is_formula(name):
        return _make_formula(name, observation_space, action_space, options)
    cls = bonus_class(name)
    known = option_defaults(cls)
    for option in options:
        if option not in known:
            raise unknown(f"{cls.__name__} option", option, known | _ANY_BONUS)
    for option, default in known.items():
        if default is inspect.Parameter.empty and option not in options:
            raise InputError(f"{cls.__name__} needs the option {option!r}.")
    return cls(observation_space, action_space, **options)


def known_options(name: str | type[Bonus]) -> dict[str, Any]:
    """The keywords that `make_bonus` takes with this name, and their defaults."""
    if not (isinstance(name, str) and is_formula(name)):
        return option_defaults(bonus_class(name)) | _ANY_BONUS
    parts = {part: None for part in _part_names(name) if bonus_class(part)}
    return option_defaults(Bonus) | _ANY_BONUS | parts


def applicable(name: str | type[Bonus], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those `defaults` that the bonus takes. An option of a user's own class may mean anything, whatever its name."""
    classes = () if is_formula(name) else bonus_class(name).__mro__
    constructors = [vars(cls)["__init__"] for cls in classes[:-1] if "__init__" in vars(cls)]
    own = {
        key
        for init in constructors
        if not is_ours(init.__module__)
        for key in inspect.signature(init).parameters
    }
    known = known_options(name).keys() - (own - option_defaults(Bonus).keys())
    return {option: value for option, value in defaults.items() if option in known}


def complete_options(name: str, bonus: Bonus, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the plain defaults that `bonus` was built with written out."""
    if isinstance(bonus, PerReward):
        return complete_options(name, bonus.parts[0], given) | {"per_reward": len(bonus.parts)}
    if is_formula(name):
        parts = zip(_part_names(name), leaves(bonus), strict=True)
        return {**given} | {part: complete_options(part, leaf, given.get(part) or {}) for part, leaf in parts}
    defaults = {
        option: getattr(bonus, option, default) if default is None else default
        for option, default in option_defaults(type(bonus)).items()
        if option not in ("seed", "device", "reading")
    }
    plain = {option: value for option, value in defaults.items() if isinstance(value, int | float | str)}
    return plain | dict(given)


def _make_formula(
    text: str, observation_space: Space[Any], action_space: Space[Any], options: dict[str, Any]
) -> Bonus:
    known, parts = known_options(text), _part_names(text)
    for option, value in options.items():
        if option not in known:
            raise InputError(
                f"{text!r} has no option {option!r}. A part's own options go under its name: {', '.join(parts)}."
            )
        if option in parts and not isinstance(value, Mapping | None):
            raise InputError(f"The options of {option} must be a dict, not {value!r}.")

    def make(part: str) -> Bonus:
        common = {name: options[name] for name in options.keys() & known_options(part)}
        return make_bonus(part, observation_space, action_space, **common | dict(options.get(part) or {}))

    return build_formula(parse_formula(text), make)


def _part_names(text: str) -> list[str]:
    return [name for term in parse_formula(text) for name in term.names]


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
    options.pop("reads", None)  # a subclass's to pass, and not a user's
    return options


_PLUS = re.compile(r"(?<![\d.][eE])\+")  # not the sign of an exponent
_NUMBER = re.compile(r"-?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")


class Term(NamedTuple):
    weight: float
    names: list[str]


def is_formula(name: object) -> bool:
    return isinstance(name, str) and ("+" in name or "*" in name)


def parse_formula(text: str) -> list[Term]:
    terms = []
    for term in _PLUS.split(text):
        factors = [factor.strip() for factor in term.split("*")]
        names = [name if ":" in name else name.lower() for name in factors if not _NUMBER.fullmatch(name)]
        if not names or not all(names) or set("()") & set(term):
            raise InputError(
                f"Cannot read the bonus {text!r}. Join names and weights with + and *, without brackets, "
                "as in 'count + 0.2 * rnd'."
            )
        weights = (float(factor.replace("_", "")) for factor in factors if _NUMBER.fullmatch(factor))
        terms.append(Term(math.prod(weights), names))
    return terms


def build_formula(terms: list[Term], make: Callable[[str], Bonus]) -> Bonus:
    """A term with a factor of arbitrary scale is normalised: by `IntrinsicReward` if it is alone, otherwise here."""
    parts, needs_scale = [], []
    for term in terms:
        factors = [make(name) for name in term.names]
        parts.append(factors[0] if len(factors) == 1 else Product(*factors))
        needs_scale.append(any(factor.normalize_by_default for factor in factors))
    if len(terms) == 1 and terms[0].weight == 1:
        parts[0].normalize_by_default = needs_scale[0]
        return parts[0]
    scaled = [Normalized(part) if needed else part for part, needed in zip(parts, needs_scale, strict=True)]
    return Sum(*scaled, weights=[term.weight for term in terms])
