"""A random maze whose walls keep changing colour (after Badia et al. 2020)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs.pictures import RENDERS, grid_picture

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_AGENT, _FIRST_COLOUR, _COLOURS = 1, 2, 5


class DiscoMaze(gymnasium.Env[NDArray[np.int64], Any]):
    """Tests whether a bonus ignores what the agent cannot control: no observation ever repeats.

    Each episode has a new maze. Actions 0 to 3 move up, right, down and left, from the top left. The bottom right
    gives 1, and ends the episode, as does walking into a wall. The observation has a code for each cell: 0 for
    floor, 1 for the agent, and for a wall one of five colours, drawn afresh at every step.

    Args:
        size: the side of the maze with its outer wall, an odd number.
    """

    metadata = RENDERS

    def __init__(self, size: int = 11, render_mode: str | None = None) -> None:
        if not isinstance(size, int) or size < 5 or size % 2 == 0:
            raise ValueError(f"size must be an odd number of at least 5, not {size!r}.")
        self.size, self.render_mode = size, render_mode
        self.observation_space = spaces.MultiDiscrete(np.full((size, size), _FIRST_COLOUR + _COLOURS))
        self.action_space = spaces.Discrete(len(_MOVES))
        self.walls = np.ones((size, size), bool)
        self.position, self.goal = (1, 1), (size - 2, size - 2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.int64], dict[str, Any]]:
        super().reset(seed=seed)
        self.position = (1, 1)
        self._dig()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[NDArray[np.int64], float, bool, bool, dict[str, Any]]:
        if action not in range(len(_MOVES)):
            raise ValueError(f"The maze's actions are 0 to 3, not {action!r}.")
        row, column = (here + move for here, move in zip(self.position, _MOVES[action], strict=True))
        crashed = bool(self.walls[row, column])
        if not crashed:
            self.position = (row, column)
        arrived = self.position == self.goal
        info = {"grid_cell": np.array(self.position)}
        return self._observation(), float(arrived), arrived or crashed, False, info

    def render(self) -> Any:
        return grid_picture(self.walls, self.goal, self.position)

    def _dig(self) -> None:
        """A depth-first walk between the cells with odd coordinates, which leaves one route to each."""
        self.walls[:] = True
        path, draws = [self.position], iter(self.np_random.random(self.walls.size).tolist())
        while path:
            row, column = path[-1]
            self.walls[row, column] = False
            beyond = [(row + 2 * down, column + 2 * across) for down, across in _MOVES]
            undug = [cell for cell in beyond if min(cell) > 0 and max(cell) < self.size and self.walls[cell]]
            if undug:
                path.append(undug[int(next(draws) * len(undug))])
                self.walls[(row + path[-1][0]) // 2, (column + path[-1][1]) // 2] = False
            else:
                path.pop()

    def _observation(self) -> NDArray[np.int64]:
        codes = self.walls * (_FIRST_COLOUR + self.np_random.integers(_COLOURS, size=self.walls.shape))
        codes[self.position] = _AGENT
        return codes
