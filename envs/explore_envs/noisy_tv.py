"""A grid with a noisy TV (Burda et al. 2019)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from explore_envs.pictures import RENDERS, grid_picture

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_WATCH = len(_MOVES)


class NoisyTV(gymnasium.Env[Any, Any]):
    """Tests whether a bonus is trapped by noise: one action always shows something never seen before.

    The agent starts at the top left of a grid that walls make into one winding corridor. The far end
    gives 1 and ends the episode. Actions 0 to 3 move up, right, down and left. Action 4 stays put and
    fills `screen` with random bits; after any other it is blank. `info["watched"]` says which it was.

    Args:
        size: the side of the grid, an odd number. The corridor is about size²/2 cells long.
        screen_bits: the TV has 2**screen_bits pictures.
        noisy: False leaves the screen blank, as a control.
        always_on: the screen shows noise after every action.
        pixels: observe one grey picture: the grid at two pixels a cell, and beside it a screen of random greys.
        floats: the screen holds `screen_bits` floats from [0, 1], and keeps them until it is watched again.
    """

    metadata = RENDERS

    def __init__(
        self,
        size: int = 7,
        screen_bits: int = 16,
        noisy: bool = True,
        render_mode: str | None = None,
        *,
        always_on: bool = False,
        pixels: bool = False,
        floats: bool = False,
    ) -> None:
        if not isinstance(size, int) or size < 3 or size % 2 == 0:
            raise ValueError(f"size must be an odd number of at least 3, not {size!r}.")
        if not isinstance(screen_bits, int) or screen_bits < 1:
            raise ValueError(f"screen_bits must be a whole number of at least 1, not {screen_bits!r}.")
        self.size, self.screen_bits, self.noisy = size, screen_bits, noisy
        self.render_mode, self.always_on, self.pixels = render_mode, always_on, pixels
        self.walls = np.zeros((size, size), bool)
        self.walls[1::4, :-1] = self.walls[3::4, 1:] = True
        self.goal = (size - 1, size - 1 if size % 4 == 1 else 0)
        self.floats = floats
        screen = spaces.Box(0, 1, (screen_bits,)) if floats else spaces.MultiBinary(screen_bits)
        self.observation_space = spaces.Dict(position=spaces.MultiDiscrete([size, size]), screen=screen)
        if pixels:
            self.observation_space = spaces.Box(0, 255, (2 * size, 4 * size), np.uint8)
        self.action_space = spaces.Discrete(len(_MOVES) + 1)
        self.position = (0, 0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = (0, 0)
        self.screen = np.zeros(self.screen_bits, np.float32 if self.floats else np.int8)
        return self._observation(watched=False), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in range(_WATCH + 1):
            raise ValueError(f"The noisy TV's actions are 0 to {_WATCH}, not {action!r}.")
        watched = bool(action == _WATCH)
        if not watched:
            row, column = (here + move for here, move in zip(self.position, _MOVES[action], strict=True))
            if 0 <= row < self.size and 0 <= column < self.size and not self.walls[row, column]:
                self.position = (row, column)
        arrived = self.position == self.goal
        info = {"watched": watched, "grid_cell": np.array(self.position)}
        return self._observation(watched), float(arrived), arrived, False, info

    def render(self) -> Any:
        return grid_picture(self.walls, self.goal, self.position)

    def _observation(self, watched: bool) -> Any:
        on = self.noisy and (watched or self.always_on)
        if not self.pixels:
            screen = self.screen
            if on and self.floats:
                screen = self.screen = self.np_random.random(self.screen_bits, np.float32)
            elif on:
                screen = self.np_random.integers(2, size=self.screen_bits, dtype=np.int8)
            return {"position": np.array(self.position), "screen": screen.copy()}
        grid = 100 * self.walls.astype(np.uint8)
        grid[self.position] = 255
        grid = grid.repeat(2, axis=0).repeat(2, axis=1)
        return np.hstack([grid, self.np_random.integers(256 if on else 1, size=grid.shape, dtype=np.uint8)])
