"""Where the agent is in a MiniGrid, whose observations show only what is in front of it."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np


def show_grid_cell(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """A MiniGrid env with its (row, column) in `info["grid_cell"]`, for visit maps. Others are unchanged."""
    is_minigrid = "agent_pos" in vars(env.unwrapped) and hasattr(env.unwrapped, "grid")
    return _ShowGridCell(env) if is_minigrid else env


class _ShowGridCell(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        column, row = vars(self.unwrapped)["agent_pos"]
        return obs, reward, terminated, truncated, {**info, "grid_cell": np.array([row, column])}
