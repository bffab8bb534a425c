"""Validated settings, with errors that name the key and the choices."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from explore.core.errors import unknown
from explore.core.options import Count, Share, Weight, refusal
from explore.core.schedule import LinearSchedule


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
            key = str(error.errors()[0]["loc"][0])
            raise refusal(f"The {kind} {key!r}", cls.model_fields[key].rebuild_annotation(), error) from None


class AgentSettings(Settings):
    """The settings that every agent has. docs/agents.md describes them. Subclass it to add your own."""

    keys: list[str] | str | None = None
    layout: dict[str, str] | str | None = None
    clip_reward: bool
    extrinsic_coef: Weight
    update_every: Count
    normalize_gamma: Annotated[Share, Field(lt=1)] | None = None
    reading: Literal[1, 2, 3, 4, 5, 6, 7] = 7
    log_info: Annotated[
        list[str], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys or [])
    ] = []

    def normalizer_gamma(self) -> float:
        """The bonus's own discount unless set. At 1 the sum would grow without end, and scale the bonus away."""
        if self.normalize_gamma is not None:
            return self.normalize_gamma
        settings = vars(self)  # a user's own agent may have either discount, or none
        return min(float(settings.get("bonus_gamma", settings.get("gamma", 0.99))), 0.999)
