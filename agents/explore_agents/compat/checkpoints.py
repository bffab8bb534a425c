"""An agent's checkpoint of any format, in today's."""

from collections.abc import Mapping
from typing import Any

from explore.core.errors import InputError
from explore_agents.compat.settings import (
    BEFORE_LAYER_NORM,
    VERSION_1_PPO_SETTINGS,
    VERSION_1_SETTINGS,
    lacks_layer_norm,
    with_new_names,
)


def migrated(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    if "agent" not in saved:
        raise InputError("That file holds no agent.")
    if lacks_layer_norm(saved["recipe"]):
        saved = {**saved, "recipe": BEFORE_LAYER_NORM | saved["recipe"]}
    if "normalizers" in saved:  # which format 2 brought
        return saved
    if "cells" in saved["state"] and "planning_ends" in saved["recipe"]:
        from explore_agents.compat import tabular

        saved = tabular.migrated(saved)
    settings = VERSION_1_SETTINGS
    if "rollout_steps" in saved["recipe"]:  # PPO, or a user's subclass of it
        settings = VERSION_1_PPO_SETTINGS
        saved = {**saved, "state": {"features": {}, "target_moments": None} | saved["state"]}
    return {**saved, "recipe": settings | with_new_names(saved["recipe"]), "normalizers": {}}
