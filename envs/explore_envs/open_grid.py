"""An open grid that is seen as a picture (after Lobel et al. 2023)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs.pictures import RENDERS, grid_picture

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class OpenGrid(gymnasium.Env[NDArray[np.uint8], Any]):
    """Tests counting from pixels: any two states differ by a few of them, and random play stays near its start.

    Actions 0 to 3 move up, right, down and left, from the bottom left. The top right gives 1 and ends the episode.
    The picture is grey, at two pixels a cell.

    Args:
        size: the side of the grid.
    """

    metadata = RENDERS

    def __init__(self, size: int = 42, render_mode: str | None = None) -> None:
        if not isinstance(size, int) or size < 3:
            raise ValueError(f"size must be a whole number of at least 3, not {size!r}.")
        self.size, self.render_mode = size, render_mode
        self.observation_space = spaces.Box(0, 255, (2 * size, 2 * size), np.uint8)
        self.action_space = spaces.Discrete(len(_MOVES))
        self.position, self.goal = (size - 1, 0), (0, size - 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        super().reset(seed=seed)
        self.position = (self.size - 1, 0)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        if action not in range(len(_MOVES)):
            raise ValueError(f"The open grid's actions are 0 to 3, not {action!r}.")
        row, column = (here + move for here, move in zip(self.position, _MOVES[action], strict=True))
        if 0 <= row < self.size and 0 <= column < self.size:
            self.position = (row, column)
        arrived = self.position == self.goal
        return self._observation(), float(arrived), arrived, False, {"grid_cell": np.array(self.position)}

    def render(self) -> Any:
        return grid_picture(np.zeros((self.size, self.size), bool), self.goal, self.position)

    def _observation(self) -> NDArray[np.uint8]:
        picture = np.zeros((2 * self.size, 2 * self.size), np.uint8)
        for (row, column), grey in ((self.goal, 128), (self.position, 255)):
            picture[2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = grey
        return picture
