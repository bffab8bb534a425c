"""An agent's file: which class may load it, and the arguments that build the agent again."""

import warnings
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from torch import nn
from torch.optim import Optimizer

from explore.core.errors import InputError
from explore.core.state import Stateful
from explore_agents.core.env_state import BONUS

INTRINSIC_KEY = "payer"
"""What files call an agent's `intrinsic`."""
_IMPORTED = ("agent", "bonus", "key", "cells", "network")
"""The options whose value is imported if it has a colon."""
_OF_THE_BONUS = {"bonus", "bonus_options"}


def env_state_of(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's part for `EnvState`."""
    return {BONUS: saved["wrappers"], **saved["normalizers"]}


def require_loadable(saved: Mapping[str, Any], cls: type) -> None:
    """A user's subclass takes its parents' files, up to the built-in agent that it extends."""
    for base in cls.__mro__:
        if base.__name__ == saved["agent"]:
            return
        if base.__module__.startswith("explore_agents."):
            break
    raise InputError(f"That file holds {saved['agent']}, not {cls.__name__}.")


def arguments_for(saved: Mapping[str, Any], changes: Mapping[str, Any], *, has_env: bool) -> dict[str, Any]:
    """The keywords that build the saved agent, with the caller's `changes`."""
    arguments: dict[str, Any] = {**saved["recipe"], **changes}
    # A file never chooses which code is imported.
    code = {name for name, value in saved["recipe"].items() if code_references({name: value})} - set(changes)
    if not has_env and code & _OF_THE_BONUS:
        arguments["bonus"], code = None, code - _OF_THE_BONUS
    for name in sorted(code | set(saved["unsaved"]) - set(changes)):
        raise InputError(f"The saved {name} held or named code of yours. Pass it again as {name}=.")
    if not has_env:
        if "bonus" not in arguments or arguments.get("beta") is None:
            arguments["bonus"] = None
    elif "bonus" not in arguments and saved["state"][INTRINSIC_KEY] is not None:
        raise InputError("The saved bonus was not built from plain options. Pass it again as bonus=.")
    elif arguments.get("bonus") is not None and arguments.get("beta", 0) is None and "beta" not in changes:
        raise InputError("The saved beta was a function. Pass it again as beta=.")
    if arguments.get("bonus") is None:
        arguments |= {"beta": None, "normalize": None, "bonus_options": None}
    return arguments


def warn_of_unsaved_weights(agent: Stateful) -> None:
    """A network left out of `stateful` would be evaluated and resumed untrained, and nothing would show it."""
    paths = agent._saved_attributes().values()
    if missing := [path for path in paths if not hasattr(agent, path.partition(".")[0])]:
        raise InputError(f"{type(agent).__name__}.stateful names {missing[0]!r}, which it does not have.")
    saved = [attrgetter(path)(agent) for path in paths]
    weights = {id(weight) for part in saved if isinstance(part, nn.Module) for weight in part.parameters()}
    for name, value in vars(agent).items():
        trained = (
            [each for each in value.parameters() if each.requires_grad]
            if isinstance(value, nn.Module)
            else []
        )
        unsaved = isinstance(value, Optimizer) and not any(value is part for part in saved)
        if unsaved or any(id(weight) not in weights for weight in trained):
            warnings.warn(
                f"{name!r} is not in {type(agent).__name__}.stateful, so it is not saved.", stacklevel=1
            )


def code_references(options: Mapping[str, Any]) -> list[str]:
    """Each "module:name" that these options, or those nested in them, would have imported."""
    found = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            found += code_references(value)
        elif name in _IMPORTED and isinstance(value, str) and ":" in value:
            found.append(value)
    return found


def is_plain(value: Any) -> bool:
    """Whether a file can hold `value` as it is."""
    if isinstance(value, Mapping | list | tuple):
        return all(map(is_plain, value.values() if isinstance(value, Mapping) else value))
    return value is None or type(value) in (bool, int, float, str)
