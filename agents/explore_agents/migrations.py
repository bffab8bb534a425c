"""Checkpoints and settings of earlier format versions, in today's. Files pass through here as they are opened."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore.core.state import FORMAT_VERSION, DamagedFile, State, load_versioned_state

_RENAMED_IN_2 = {
    "borrow": "prior_count",
    "caution": "eval_pessimism",
    "dither": "eval_temperature",
    "fatal_tries": "min_terminal_visits",
    "long_odds": "rare_outcome_threshold",
    "next_life": "life_loss_discount",
    "task_weight": "extrinsic_coef",
}
_GONE_FROM_DQN_SIL = {  # with the first format that lacks each
    **dict.fromkeys(("gae_lambda", "imitation_margin", "policy_gradient_weight", "entropy_weight"), 6),
    **dict.fromkeys(("better_lambda", "worse_lambda", "return_first"), 7),
}
# What makes an agent behave as it did in format 1, before these were settings.
_FORMAT_1 = {"reading": 1, "normalize_gamma": 0.99}
_FORMAT_1_BY_AGENT = {
    "ppo": {"normalize_observations": False, "normalize_values": False},
    "dqn": {"layer_norm": False},
}


def renamed_options(options: Mapping[str, Any], version: int, agent: str | None = None) -> dict[str, Any]:
    """An agent's options from a file of that version, under today's names and less those that have gone."""
    renamed = _RENAMED_IN_2 if version == 1 else {}
    result = {renamed.get(name, name): value for name, value in options.items()}
    # Its own settings also find a user's subclass.
    if version < 7 and (agent == "dqn-sil" or options.keys() & {"imitation_margin", "better_lambda"}):
        result = {name: value for name, value in result.items() if version >= _GONE_FROM_DQN_SIL.get(name, 0)}
        if isinstance(epsilon := result.get("epsilon"), float) and epsilon > 0:
            result["epsilon"] = epsilon**2  # the median of the range that each episode's ε was drawn from
    return result


def implied_options(agent: str, version: int) -> dict[str, Any]:
    """The options that keep the defaults of that version."""
    if version == 1:
        return _FORMAT_1 | _FORMAT_1_BY_AGENT.get(agent, {})
    return {"reading": version} if version < FORMAT_VERSION else {}


def load_checkpoint(path: str | os.PathLike[str]) -> State:
    """An agent's file of any version, as today's agents write it."""
    version, saved = load_versioned_state(path)
    if "agent" not in saved:
        raise DamagedFile(f"{path} holds no agent.")
    if version < 4:  # only PPO had statistics of its inputs
        saved["state"].setdefault("features", {})
    if version < 6 and "imitation_margin" in saved["recipe"]:
        _add_advantage_head(saved["state"])
    if version < 7 and "rollout_steps" in saved["recipe"]:
        saved["state"]["reward_offset"] = {"is_fixed": False, "length": 0, "offset": None}
    saved["recipe"] = renamed_options(saved["recipe"], version)
    return _from_format_1(saved) if version == 1 else saved


def _add_advantage_head(state: State) -> None:
    """All zeros, as a new one is. The old head had 12 outputs, and then 2 + 2·actions for each of 13 terms."""
    outputs, inputs = state["model"]["head.weight"].shape
    rows = (outputs - 12) // 2 - 13
    blank = {"advantage_head.weight": torch.zeros(rows, inputs), "advantage_head.bias": torch.zeros(rows)}
    for network in ("model", "target"):
        state[network] |= blank
    for moments in ("means", "mean_squares"):
        state["optimiser"][moments] += blank.values()


def _from_format_1(saved: State) -> State:
    recipe, state = saved["recipe"], saved["state"]
    # The saved name may be that of a user's subclass, so an agent is known by its settings.
    agent = "ppo" if "rollout_steps" in recipe else "dqn" if "duelling" in recipe else "tabular"
    if agent == "ppo":
        state["target_moments"] = None
    if "planning_ends" in recipe and "by_score" not in recipe:
        state["cells"] |= {"avatar": None, "stages": None}
        if "model" in state:
            state |= {"model": _with_priors(state["model"]), "lender": None}
    return saved | {"recipe": implied_options(agent, 1) | recipe, "normalizers": {}}


def _with_priors(model: State) -> State:
    """A tabular model from before `by_score`, whose counts were whole numbers and had no prior."""
    pairs = _recast(
        model["pairs"],
        old="visits:i8 rewards:f8 last_visit:i8 first_edge:i8",
        new="visits:i8 rewards:f8 last_visit:i8 first_edge:i4 prior:i2 survived:i2",
    )
    edges = _recast(
        model["edges"],
        old="count:i8 state:i4 action:i4 successor:i8 next:i4 next_in:i4",
        new="count:f8 prior:f4 state:i4 action:i4 successor:i4 next:i4 next_in:i4",
    )
    onward = edges[edges["successor"] >= 0]
    pairs["survived"][onward["state"], onward["action"]] = 1
    tables = {"pairs": pairs, "edges": edges}
    return model | {name: torch.from_numpy(table.view(np.uint8)) for name, table in tables.items()}


def _recast(table: torch.Tensor, old: str, new: str) -> NumpyArray:
    old_fields, new_fields = ([tuple(field.split(":")) for field in each.split()] for each in (old, new))
    records = table.numpy().view(old_fields)
    recast = np.zeros(records.shape, new_fields)
    for name, _ in old_fields:
        recast[name] = records[name]
    return recast
