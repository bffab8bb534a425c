"""The error raised for bad input, and checks of a function's arguments. Options have types, in `options`."""

import difflib
import math
from collections.abc import Iterable
from importlib.util import find_spec
from numbers import Integral, Real

_MOST_WEIGHTS = 250_000_000


class InputError(ValueError):
    """The caller gave something unusable. The message names the cause, and no state has changed."""


class ReadingWarning(UserWarning):
    """An observation may not be what it was read as. The message names the option that says what it is."""


def unknown(kind: str, given: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(str(given), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {given!r}.{hint} Choices: {', '.join(names) or 'none'}.")


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(f'This needs the package {module}. In a clone, run: pip install ".[{extra}]"')


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value`, if it is a finite number from `low` to `high`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value) if abs(value) < 10**308 else math.inf  # type: ignore[operator]
        if math.isfinite(result) and low <= result <= high:
            return result
    raise InputError(f"{name} must be a finite number{span(low, high)}, not {value!r}.")


def positive(name: str, value: object, high: float = math.inf) -> float:
    """`value`, if it is a finite number above 0 and at most `high`."""
    if (result := number(name, value, 0, high)) == 0:
        raise InputError(f"{name} must be above 0.")
    return result


def integer(name: str, value: object, low: float = 1, high: float = math.inf) -> int:
    """`value`, if it is a whole number from `low` to `high`. `1e6` counts as whole."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and isinstance(value, Integral | float) and not isinstance(value, bool):
        result = int(value)
        if low <= result <= high:
            return result
    raise InputError(f"{name} must be a whole number{span(low, high)}, not {value!r}.")


def limit_weights(count: int, options: str) -> None:
    """Refuse a model before its memory is taken. `options` are those that set its size."""
    if count > _MOST_WEIGHTS:
        raise InputError(
            f"That model would have {count:,} weights, and the limit is {_MOST_WEIGHTS:,}. Lower {options}."
        )


def flag(name: str, value: object) -> bool:
    """`value`, if it is True or False. The string "false" would otherwise count as true."""
    if isinstance(value, bool):
        return value
    raise InputError(f"{name} must be true or false, not {value!r}.")


def span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:.12g} to {high:.12g}" if low > -math.inf else f" of at most {high:.12g}"
    return f" of at least {low:.12g}" if low > -math.inf else ""
