"""Coefficients that change as training goes on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from explore.errors import InputError, integer, number

Coefficient: TypeAlias = float | Mapping[str, float] | Callable[[int], float]
"""A number, a function of the steps so far, or the fields of a `LinearSchedule`."""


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
    return value if callable(value) else float(value)


def plain_coefficient(value: float | Callable[[int], float]) -> float | dict[str, float] | None:
    """`value` as a config or a checkpoint can hold it; None for the user's own function."""
    if isinstance(value, LinearSchedule):
        return dict(vars(value))
    return None if callable(value) else value
