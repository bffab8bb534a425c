"""The types of options, which pydantic checks: in a bonus's signature, and in an agent's settings."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, Strict, TypeAdapter, ValidationError

from explore.core.errors import InputError, span

Init = TypeVar("Init", bound=Callable[..., None])


def _refuse_flags(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_flags), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1, lt=2**63)]
Real = Annotated[float, BeforeValidator(_refuse_flags)]
Weight = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Flag = Annotated[bool, Strict()]
Width = Annotated[Count, Field(le=65_536)]
"""Of a network's layer."""

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false"}


def checked_options(init: Init) -> Init:
    """`init`, with each keyword that has one of the types above checked and converted."""

    @functools.wraps(init)
    def wrapped(*args: Any, **options: Any) -> None:
        hints = init.__annotations__
        init(*args, **{name: _checked(name, value, hints.get(name)) for name, value in options.items()})

    return cast(Init, wrapped)


def _checked(name: str, value: Any, hint: Any) -> Any:
    if type(None) in get_args(hint) and value is not None:
        hint = get_args(hint)[0]
    if get_origin(hint) is not Annotated:
        return value
    try:
        return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError:
        kind, *notes = get_args(hint)
        limits = [limit for note in notes for limit in getattr(note, "metadata", ())]
        low = max((getattr(limit, "ge", -math.inf) for limit in limits), default=-math.inf)
        high = min((getattr(limit, "le", math.inf) for limit in limits), default=math.inf)
        raise InputError(f"{name} must be {_KINDS[kind]}{span(low, high)}, not {value!r}.") from None
