"""The types of options, which pydantic checks: in a bonus's signature, and in an agent's settings."""

import functools
import inspect
import math
import reprlib
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, Strict, TypeAdapter, ValidationError

from explore.core.errors import InputError, span

Init = TypeVar("Init", bound=Callable[..., None])


def _refuse_flags(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


_NO_FLAGS = BeforeValidator(_refuse_flags)
_TOO_LARGE = 2**63
Whole = Annotated[int, _NO_FLAGS, Field(ge=0)]
Count = Annotated[Whole, Field(ge=1, lt=_TOO_LARGE)]
Real = Annotated[float, _NO_FLAGS]
Weight = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Fraction = Annotated[Positive, Field(le=1)]
Flag = Annotated[bool, Strict()]
Width = Annotated[Count, Field(le=65_536)]
"""Of a network's layer."""

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false"}
_SHORT = reprlib.Repr()
_SHORT.maxlevel = 2
_SHORT.maxstring = _SHORT.maxother = 100


def checked_options(init: Init) -> Init:
    """`init`, with each argument that has one of the types above checked and converted."""

    @functools.wraps(init)
    def wrapped(*args: Any, **keywords: Any) -> None:
        hints = getattr(init, "__annotations__", {})
        parameters = inspect.signature(init).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        named = [checked(name, value, hints.get(name)) for name, value in zip(names, args, strict=False)]
        keywords = {name: checked(name, value, hints.get(name)) for name, value in keywords.items()}
        init(*named, *args[len(named) :], **keywords)

    return cast(Init, wrapped)


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value` as `hint`, if that is one of the types above. A user's own annotations are left alone."""
    if _requirement(hint) is None:
        return value
    try:
        return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise refusal(name, hint, error) from None


def refusal(name: str, hint: Any, error: ValidationError) -> InputError:
    """The error for a value of the option `name` that pydantic has refused."""
    fault = error.errors()[0]
    if fault["type"] == "missing":
        return InputError(f"{name} is required.")
    if fault["type"] == "int_parsing_size" or fault.get("ctx") == {"lt": _TOO_LARGE}:
        rule = "must be a smaller number"
    elif fault["type"] == "string_type" and callable(fault["input"]):
        rule = "must be a name, or code that is defined at the top of a module"
    elif requirement := _requirement(hint):
        rule = f"must be {requirement}"
    else:
        rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    advice = " Write it as 500000, 500_000 or 5e5." if fault["type"] == "int_parsing" else ""
    return InputError(f"{name} {rule}, not {_SHORT.repr(fault['input'])}.{advice}")


def _requirement(hint: Any) -> str | None:
    """What one of the types above allows, in words; None for any other type."""
    if get_args(hint)[1:] == (type(None),):
        hint = get_args(hint)[0]
    if get_origin(hint) is not Annotated:
        return None
    kind, *notes = get_args(hint)
    if hint != Flag and _NO_FLAGS not in notes:
        return None
    bounds: dict[str, float] = {}
    for limit in (limit for note in notes for limit in getattr(note, "metadata", [note])):
        bounds |= {side: getattr(limit, side) for side in ("ge", "gt", "le", "lt") if hasattr(limit, side)}
    words = _KINDS[kind] + span(bounds.get("ge", -math.inf), bounds.get("le", math.inf))
    above = f", above {bounds['gt']:g}" if "gt" in bounds else ""
    below = f", below {bounds['lt']:g}" if bounds.get("lt", _TOO_LARGE) < _TOO_LARGE else ""
    return words + above + below
