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
BEFORE_LAYER_NORM = {"layer_norm": False}
"""For a DQN of format 1, and one of format 2 whose settings were written out without this."""


def lacks_layer_norm(options: Mapping[str, Any]) -> bool:
    """Whether these are all of a DQN's settings, as a run or checkpoint records them, apart from that one."""
    return "layer_norm" not in options and options.keys() >= {"duelling", "monte_carlo_weight", "vdbe_sigma"}


def with_new_names(options: Mapping[str, Any], known: Collection[str] = RENAMED.values()) -> dict[str, Any]:
    """`options`, with each old name replaced if only its new one is `known`. Of the two, the later wins."""
    return {
        RENAMED[name] if name not in known and RENAMED.get(name) in known else name: value
        for name, value in options.items()
    }
