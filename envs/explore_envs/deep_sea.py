"""Deep Sea (Osband et al. 2020)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs.pictures import RENDERS, grid_picture


class DeepSea(gymnasium.Env[NDArray[np.uint8], Any]):
    """Tests deep exploration: the one reward needs `size` right moves in a row, and each of them costs.

    The diver starts at the top left of a square grid, seen one-hot, and sinks a row each step. Moving
    right costs 0.01/size, and moving right from the last column gives 1, so the best return is 0.99.
    Random play finds it once in 2**size episodes. The observation after the last step is all zeros.

    Args:
        size: the side of the grid, and the length of an episode.
        mapping_seed: fixes which action means right in each cell. `reset` never changes that, so
            every copy in a vector env is the same task.
        pixels: show the grid as a grey image, with the diver at 255, for bonuses that need one.
    """

    metadata = RENDERS

    def __init__(
        self, size: int = 10, mapping_seed: int = 0, pixels: bool = False, render_mode: str | None = None
    ) -> None:
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"size must be a whole number of at least 1, not {size!r}.")
        self.size, self.render_mode = size, render_mode
        self.right_action = np.random.default_rng(mapping_seed).integers(2, size=(size, size))
        self._lit = 255 if pixels else 1
        self.observation_space = spaces.Box(0, self._lit, (size, size), np.uint8)
        self.action_space = spaces.Discrete(2)
        self.row = self.column = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise ValueError(f"Deep Sea's actions are 0 and 1, not {action!r}.")
        reward = 0.0
        if action == self.right_action[self.row, self.column]:
            reward = float(self.column == self.size - 1) - 0.01 / self.size
            self.column = min(self.column + 1, self.size - 1)
        else:
            self.column = max(self.column - 1, 0)
        self.row += 1
        return self._observation(), reward, bool(self.row == self.size), False, {}

    def render(self) -> Any:
        water = np.tri(self.size, dtype=bool)
        last = self.size - 1
        return grid_picture(~water, (last, last), (min(self.row, last), self.column))

    def _observation(self) -> NDArray[np.uint8]:
        grid = np.zeros((self.size, self.size), np.uint8)
        if self.row < self.size:
            grid[self.row, self.column] = self._lit
        return grid
