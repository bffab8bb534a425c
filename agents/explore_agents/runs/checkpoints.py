"""Whether a checkpoint can be used: its numbers are finite, and its run's config is the one that trained it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from explore.core.state import DamagedFile, State
from explore.core.unlisted import DATA
from explore_agents.core.checkpoint import INTRINSIC_KEY
from explore_agents.runs.config import AGENTS, MAY_CHANGE, RunConfig, flattened, load_config
from explore_agents.runs.files import parse_yaml

_FREE_TO_DIFFER = {*MAY_CHANGE, "out", "probes", "bonus_classes"}
_OF_THE_RUN = ("seed", "bonus", "bonus_options", "beta", "normalize")


def places_with_nan(saved: State) -> set[str]:
    """The dotted paths of the values in a checkpoint that hold NaN."""
    parts = saved["state"] | {name: saved.get(name) for name in ("wrappers", "normalizers", "unlisted")}
    return {place for name, part in parts.items() for place in _with_nan(part, name)}


def require_finite_policy(saved: State) -> None:
    """To be played, a checkpoint needs only its networks."""
    for place in _with_nan(saved["state"].get("model"), "model"):
        raise DamagedFile(f"It holds NaN in {place}.")


def changed_settings(saved: State, config: RunConfig) -> list[str]:
    """How `config` differs from the one that `saved` was trained with."""
    if "config" in saved:
        before = _settings(load_config(parse_yaml(saved["config"], "The checkpoint's config"), {}))
        now = _settings(config)
        keys = list(before | now)
    else:  # format 1 has only the arguments that the agent was given
        before, now = _from_recipe(saved), _settings(config)
        keys = [key for key, value in before.items() if value is not None]
    return [
        f"{key} was {_shown(before, key)} and is {_shown(now, key)}"
        for key in keys
        if before.get(key) != now.get(key) and _shown(before, key) != _shown(now, key)  # NaN equals nothing
    ]


def _with_nan(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            if key != DATA:  # a user's own unlisted numbers, where NaN may mean "none"
                yield from _with_nan(part, place if key == "__numpy__" else f"{place}.{key}")
    elif isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.isnan().any():
            yield place
    elif isinstance(value, float) and math.isnan(value):
        yield place


def _settings(config: RunConfig) -> dict[str, Any]:
    return flattened(config.model_dump(exclude=_FREE_TO_DIFFER))


def _from_recipe(saved: State) -> dict[str, Any]:
    options = dict(saved["recipe"])
    run = {key: options.pop(key, None) for key in _OF_THE_RUN}
    run["agent"] = next((name for name, cls in AGENTS.items() if cls.__name__ == saved["agent"]), None)
    if saved["state"][INTRINSIC_KEY] is None:
        run["bonus"] = "none"
    return flattened(run | {"agent_options": options})


def _shown(settings: Mapping[str, Any], key: str) -> str:
    value = settings.get(key)
    return "unset" if value is None else repr(list(value) if isinstance(value, tuple) else value)
