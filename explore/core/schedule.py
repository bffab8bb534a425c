"""Coefficients that change as training goes on."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from explore.core.errors import InputError, integer, number

Coefficient: TypeAlias = float | str | Mapping[str, float] | Callable[[int], float]
"""A number, a function of the steps so far, or the fields of a `LinearSchedule`. Beta may also be "auto"."""
AUTO: Final = "auto"


@dataclass(frozen=True)
class LinearSchedule:
    """Moves from `start` to `end` over the first `steps` transitions, and then stays."""

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        for name, check in (("start", number), ("end", number), ("steps", integer)):
            object.__setattr__(self, name, check(f"A schedule's {name}", getattr(self, name)))

    def __call__(self, step: int) -> float:
        return self.start + (self.end - self.start) * min(step / self.steps, 1.0)


def checked_coefficient(name: str, value: Coefficient) -> float | Callable[[int], float]:
    if isinstance(value, Mapping):
        if set(value) != {"start", "end", "steps"}:
            raise InputError(f"A schedule for {name} has the keys start, end and steps, not {list(value)}.")
        fields: dict[str, Any] = dict(value)
        return LinearSchedule(**fields)
    number(name, value(0) if callable(value) else value)
    if callable(value) and takes_progress(value) and value(0) != value(1):
        raise InputError(
            f"{name} is called with the steps so far, but {value!r} is a schedule of the progress remaining, "
            "as Stable-Baselines3's are. Use explore.LinearSchedule."
        )
    return value if callable(value) else float(value)


def checked_beta(value: Coefficient) -> float | str | Callable[[int], float]:
    if not isinstance(value, str):
        return checked_coefficient("beta", value)
    if value.strip().lower() != AUTO:
        raise InputError(f"beta must be a finite number, a schedule or {AUTO!r}, not {value!r}.")
    return AUTO


def takes_progress(schedule: Callable[..., float]) -> bool:
    """Whether `schedule` names its argument as Stable-Baselines3's do."""
    try:
        return "progress_remaining" in inspect.signature(schedule).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def plain_coefficient(value: float | str | Callable[[int], float]) -> float | str | dict[str, float] | None:
    """`value` as a config or a checkpoint can hold it; None for the user's own function."""
    if isinstance(value, LinearSchedule):
        return dict(vars(value))
    return None if callable(value) else value
