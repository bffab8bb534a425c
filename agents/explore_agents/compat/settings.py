"""Settings that have been renamed, and those whose default has changed."""

from collections.abc import Collection, Mapping
from typing import Any

RENAMED = {
    "borrow": "prior_count",
    "caution": "eval_pessimism",
    "dither": "eval_temperature",
    "fatal_tries": "min_terminal_visits",
    "long_odds": "rare_outcome_threshold",
    "next_life": "life_loss_discount",
    "task_weight": "extrinsic_coef",
}

VERSION_1_SETTINGS = {"reading": 1, "normalize_gamma": 0.99}
"""What makes an agent behave as it did in format 1, before these were settings."""
VERSION_1_PPO_SETTINGS = VERSION_1_SETTINGS | {"normalize_observations": False, "normalize_values": False}


def with_new_names(options: Mapping[str, Any], known: Collection[str] = RENAMED.values()) -> dict[str, Any]:
    """`options`, with each old name replaced if only its new one is `known`. Of the two, the later wins."""
    return {
        RENAMED[name] if name not in known and RENAMED.get(name) in known else name: value
        for name, value in options.items()
    }
