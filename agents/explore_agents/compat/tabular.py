"""Opens tabular checkpoints from before `by_score`, when a model's counts were whole numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from explore.core.arrays import NumpyArray
from explore_agents.tabular.model import EDGE, END, PAIR

_OLD_PAIR = np.dtype(
    {"names": ["visits", "rewards", "last_visit", "first_edge"], "formats": ["<i8", "<f8", "<i8", "<i8"]}
)
_OLD_EDGE = np.dtype(
    {
        "names": ["count", "state", "action", "successor", "next", "next_in"],
        "formats": ["<i8", "<i4", "<i4", "<i8", "<i4", "<i4"],
    }
)


def migrated(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """`saved` as today's agents write it."""
    if "by_score" in saved["recipe"]:
        return saved
    state = saved["state"] | {"cells": saved["state"]["cells"] | {"avatar": None, "stages": None}}
    if "model" in state:
        state |= {"model": _migrated_model(state["model"]), "lender": None}
    return {**saved, "recipe": saved["recipe"] | {"by_score": False}, "state": state}


def _migrated_model(model: Mapping[str, Any]) -> dict[str, Any]:
    pairs, edges = _converted(model["pairs"], _OLD_PAIR, PAIR), _converted(model["edges"], _OLD_EDGE, EDGE)
    onward = edges[edges["successor"] != END]
    pairs["survived"][onward["state"], onward["action"]] = 1
    tables = {"pairs": pairs, "edges": edges}
    return {**model, **{name: torch.from_numpy(table.view(np.uint8)) for name, table in tables.items()}}


def _converted(table: torch.Tensor, old: np.dtype[Any], new: np.dtype[Any]) -> NumpyArray:
    records = table.numpy().view(old)
    converted = np.zeros(records.shape, new)
    for name in old.names or ():
        converted[name] = records[name]
    return converted
