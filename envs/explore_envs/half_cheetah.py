"""HalfCheetah with the sparse reward of Houthooft et al. 2016."""

from typing import Any

import gymnasium

_MARK = 5.0  # metres


class SparseHalfCheetah(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives 1 a step while the body is over 5 m ahead. As in the paper, an episode is 500 steps of 0.01 s."""

    def __init__(self, render_mode: str | None = None) -> None:
        options: dict[str, Any] = {"frame_skip": 1, "exclude_current_positions_from_observation": False}
        super().__init__(gymnasium.make("HalfCheetah-v5", 500, render_mode=render_mode, **options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, _ = self.env.step(action)
        return obs, float(obs[0] > _MARK), terminated, truncated, {}
