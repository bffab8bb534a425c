"""Validated settings, with errors that name the key and the choices."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from explore.core.errors import InputError, unknown
from explore.core.options import Count, Share, Weight
from explore.core.schedule import LinearSchedule

_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 2, 100, 100


def _schedule_as_fields(value: Any) -> Any:
    return dict(vars(value)) if isinstance(value, LinearSchedule) else value


ScheduledWeight = Annotated[Weight | dict[str, Any], BeforeValidator(_schedule_as_fields)]
Lowercase = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)
Options = Annotated[dict[str, Any], BeforeValidator(lambda options: {} if options is None else options)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str) -> Self:
        """Validate `values`. `kind` is what an error calls one of them, such as "PPO option"."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown(kind, key, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if fault["type"] == "int_parsing_size" or fault.get("ctx") == {"lt": 2**63}:
                cause = "should be a smaller number"
            elif fault["type"] == "string_type" and callable(fault["input"]):
                cause = "should be a name, or code that is defined at the top of a module"
            elif fault["type"] == "int_parsing":
                cause = "should be a whole number, written as 500000, 500_000 or 5e5"
            bounds = [fault.get("ctx", {}).get(side) for side in ("ge", "le")]
            hint = "".join(f" The nearest valid value is {bound:g}." for bound in bounds if bound is not None)
            if fault["type"] == "missing":
                raise InputError(f"The {kind} {fault['loc'][0]!r} is required.") from None
            raise InputError(
                f"The {kind} {fault['loc'][0]!r} {cause}, not {_SHORT.repr(fault['input'])}.{hint}"
            ) from None


class AgentSettings(Settings):
    """The settings that every agent has. docs/agents.md describes them. Subclass it to add your own."""

    keys: list[str] | str | None = None
    layout: dict[str, str] | str | None = None
    clip_reward: bool
    extrinsic_coef: Weight
    update_every: Count
    normalize_gamma: Annotated[Share, Field(lt=1)] | None = None
    reading: Literal[1, 2, 3] = 3
    log_info: Annotated[
        list[str], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys or [])
    ] = []

    def normalizer_gamma(self) -> float:
        """The bonus's own discount unless set. At 1 the sum would grow without end, and scale the bonus away."""
        if self.normalize_gamma is not None:
            return self.normalize_gamma
        return min(float(getattr(self, "bonus_gamma", getattr(self, "gamma", 0.99))), 0.999)
