"""What happens around a bonus's `__init__`, a user's too."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from explore.core.errors import integer
from explore.core.modes import in_default_modes
from explore.core.seeding import seeded_globals

_UNDER_WAY, _ARGUMENTS = "_under_construction", "_constructed_with"


def constructor(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, run in torch's default modes, and with the global generators following its `seed=` if it has one."""

    @functools.wraps(init)
    def wrapped(bonus: Any, /, *args: Any, **kwargs: Any) -> None:
        if _UNDER_WAY in vars(bonus):  # called by a subclass's
            init(bonus, *args, **kwargs)
        else:
            _construct(init, bonus, args, kwargs)

    return wrapped


def construct_again(bonus: Any) -> None:
    args, kwargs = vars(bonus)[_ARGUMENTS]
    type(bonus).__init__(bonus, *args, **kwargs)


@in_default_modes
def _construct(init: Callable[..., None], bonus: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    seed, vars(bonus)[_UNDER_WAY] = kwargs.get("seed"), True
    try:
        with nullcontext() if seed is None else seeded_globals(integer("seed", seed, low=0), "bonus"):
            init(bonus, *args, **kwargs)
    finally:
        del vars(bonus)[_UNDER_WAY]
    if bonus._depends_on_reading:  # otherwise they are let go, since a user's may not copy or pickle
        vars(bonus)[_ARGUMENTS] = args, kwargs
