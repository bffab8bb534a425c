"""Four rooms (after Sutton, Precup and Singh 1999)."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs.finite import FiniteMDP
from explore_envs.pictures import RENDERS, grid_picture

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1), (0, 0))


class Rooms(FiniteMDP):
    """Tests getting through bottlenecks: from the top left, through two doorways, to a reward of 1 at the bottom right.

    The observation is (row, column). Actions 0 to 3 move up, right, down and left, and 4 stays. State i of
    the tables is the cell `cells[i]`. The goal ends an episode, but in the tables it is a cell like any other.

    Args:
        size: the side of the grid, an odd number.
        slip: the chance that a random action happens in place of the chosen one.
    """

    metadata = RENDERS

    def __init__(self, size: int = 11, slip: float = 0.0, render_mode: str | None = None) -> None:
        if not isinstance(size, int) or not 5 <= size <= 41 or size % 2 == 0:
            raise ValueError(f"size must be an odd number from 5 to 41, not {size!r}.")
        if not isinstance(slip, int | float) or not 0 <= slip <= 1:
            raise ValueError(f"slip must be from 0 to 1, not {slip!r}.")
        middle, doors = size // 2, [size // 4, size - 1 - size // 4]
        self.walls = np.zeros((size, size), bool)
        self.walls[middle] = self.walls[:, middle] = True
        self.walls[middle, doors] = self.walls[doors, middle] = False
        self.cells: NDArray[np.int64] = np.argwhere(~self.walls)
        super().__init__(len(self.cells), len(_MOVES))
        numbers = {tuple(cell): state for state, cell in enumerate(self.cells.tolist())}
        for (row, column), state in numbers.items():
            for action, (down, across) in enumerate(_MOVES):
                self.transitions[state, action, numbers.get((row + down, column + across), state)] = 1
        self.transitions = (1 - slip) * self.transitions + slip * self.transitions.mean(axis=1, keepdims=True)
        self.rewards[:, :, -1] = 1
        self.observation_space, self.render_mode = spaces.MultiDiscrete([size, size]), render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self.cells[super().reset(seed=seed)[0]].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, reward, *_ = super().step(action)
        return self.cells[state].copy(), reward, reward > 0, False, {}

    def render(self) -> Any:
        return grid_picture(self.walls, tuple(self.cells[-1]), tuple(self.cells[self.state]))
