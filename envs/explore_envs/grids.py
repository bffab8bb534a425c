"""MiniGrid's tasks in a batch: its own generators draw the maps, and a compiled loop plays them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from minigrid.envs.blockedunlockpickup import BlockedUnlockPickupEnv
from minigrid.envs.keycorridor import KeyCorridorEnv
from minigrid.envs.obstructedmaze import ObstructedMazeEnv
from minigrid.envs.unlockpickup import UnlockPickupEnv
from minigrid.minigrid_env import MiniGridEnv
from numpy.typing import NDArray

from explore_envs.compiler import compiled

Array = NDArray[Any]

_FETCHING = [
    task.step for task in (BlockedUnlockPickupEnv, KeyCorridorEnv, ObstructedMazeEnv, UnlockPickupEnv)
]
_EMPTY, _WALL, _FLOOR, _DOOR, _KEY, _BALL, _BOX, _GOAL, _LAVA = range(1, 10)
_LEFT, _RIGHT, _FORWARD, _PICK_UP, _DROP, _TOGGLE = range(6)
_OPEN, _CLOSED, _LOCKED = range(3)
_AHEAD = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_NOTHING = np.array([_EMPTY, 0, 0, 0] * 2, np.uint8)
"""A cell: its object's type, colour, state and whether fetching it wins, and then the same of what that holds."""
_OUTSIDE = np.array([_WALL, 5, 0, 0] * 2, np.uint8)


class BatchedMiniGrid(VectorEnv[Any, Array, Array]):
    """Gives what `gymnasium.make_vec(task, num_envs, **options)` does from the same seed, but for the mission.

    Args:
        task: the id of a task that is won by reaching a goal, or by fetching one object.
        noise_deviation: add Gaussian noise of this deviation to the view, which is then all that is observed.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, task: str, num_envs: int, noise_deviation: float = 0.0, **options: Any) -> None:
        self._generators: list[Any] = [gymnasium.make(task, **options).unwrapped for _ in range(num_envs)]
        first = self._generators[0]
        if type(first).step not in (MiniGridEnv.step, *_FETCHING):
            raise ValueError(f"{task} has rules of its own, which cannot be batched. Use its id as the env.")
        self.num_envs, self._noise_deviation = num_envs, noise_deviation
        view = first.observation_space["image"]
        self.single_observation_space = (
            spaces.Box(-np.inf, np.inf, (np.prod(view.shape),))
            if noise_deviation
            else spaces.Dict(image=view, direction=first.observation_space["direction"])
        )
        self.single_action_space = first.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(first.action_space, num_envs)
        self._cells = np.zeros((num_envs, first.width, first.height, len(_NOTHING)), np.uint8)
        self._carried = np.zeros((num_envs, len(_NOTHING)), np.uint8)
        self._poses = np.zeros((num_envs, 3), np.int64)  # x, y and direction
        self._steps = np.zeros(num_envs, np.int64)
        self._over = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        for env in range(self.num_envs):
            self._new_map(env, None if seed is None else seed + env)
        self._over[:] = False
        return self._observations(), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        actions = np.asarray(actions)
        if actions not in self.action_space:
            raise ValueError(f"Expected {self.num_envs} actions from 0 to 6, not {actions!r}.")
        won, terminated = np.zeros((2, self.num_envs), bool)
        _play(self._cells, self._carried, self._poses, actions, self._over, won, terminated)
        self._steps += 1
        for env in np.flatnonzero(self._over).tolist():
            self._new_map(env)
        limit = self._generators[0].max_steps
        rewards, truncated = won * (1 - 0.9 * (self._steps / limit)), self._steps >= limit
        self._over = terminated | truncated
        return self._observations(), rewards, terminated, truncated, {"grid_cell": self._poses[:, [1, 0]]}

    def _new_map(self, env: int, seed: int | None = None) -> None:
        generator = self._generators[env]
        generator.reset(seed=seed)
        wanted = generator.obj if type(generator).step in _FETCHING else None
        cells = self._cells[env]
        cells[:] = self._carried[env] = _NOTHING
        for place, thing in enumerate(generator.grid.grid):
            if thing is not None:
                y, x = divmod(place, generator.width)
                cells[x, y, :4] = *thing.encode(), thing is wanted
                if thing.contains is not None:
                    cells[x, y, 4:] = *thing.contains.encode(), thing.contains is wanted
        self._poses[env], self._steps[env] = (*generator.agent_pos, generator.agent_dir), 0

    def _observations(self) -> Any:
        first = self._generators[0]
        views = np.zeros((self.num_envs, first.agent_view_size, first.agent_view_size, 3), np.uint8)
        _look(self._cells, self._carried, self._poses, first.see_through_walls, views)
        if not self._noise_deviation:
            return {"direction": self._poses[:, 2].copy(), "image": views}
        flat = views.reshape(self.num_envs, -1)
        return flat + self._noise_deviation * self.np_random.standard_normal(flat.shape, np.float32)


@compiled
def _play(
    cells: Array, carried: Array, poses: Array, actions: Array, over: Array, won: Array, terminated: Array
) -> None:
    """Take the actions of the envs that are not `over`, and fill in `won` and `terminated`."""
    for env in np.flatnonzero(~over):
        action, pose, held = actions[env], poses[env], carried[env]
        x, y = pose[0] + _AHEAD[pose[2], 0], pose[1] + _AHEAD[pose[2], 1]
        cell = cells[env, x, y]
        kind, has_key = cell[0], held[0] == _KEY and held[1] == cell[1]
        if action in (_LEFT, _RIGHT):
            pose[2] = (pose[2] + (1 if action == _RIGHT else 3)) % 4
        elif action == _FORWARD:
            if kind in (_EMPTY, _FLOOR, _GOAL, _LAVA) or (kind == _DOOR and cell[2] == _OPEN):
                pose[0], pose[1] = x, y
            won[env], terminated[env] = kind == _GOAL, kind in (_GOAL, _LAVA)
        elif action == _PICK_UP and kind in (_KEY, _BALL, _BOX) and held[0] == _EMPTY:
            held[:], cell[:] = cell, _NOTHING
            won[env] = terminated[env] = held[3] > 0
        elif action == _DROP and kind == _EMPTY:
            cell[:], held[:] = held, _NOTHING
        elif action == _TOGGLE and kind == _BOX:
            cell[:4], cell[4:] = cell[4:], _NOTHING[4:]
        elif action == _TOGGLE and kind == _DOOR and (cell[2] != _LOCKED or has_key):
            cell[2] = _CLOSED if cell[2] == _OPEN else _OPEN


@compiled
def _look(cells: Array, carried: Array, poses: Array, through_walls: bool, views: Array) -> None:
    """Fill blank `views`, [N, across, towards the agent, 3]. The agent is in the middle of the last row."""
    envs, side = views.shape[:2]
    width, height = cells.shape[1:3]
    for env in range(envs):
        view, (dx, dy) = views[env], _AHEAD[poses[env, 2]]
        seen, clear = np.full((side, side), through_walls), np.empty(side, np.bool_)
        seen[side // 2, side - 1] = True
        for row in range(side - 1, -1, -1):
            for column in range(side):
                ahead, right = side - 1 - row, column - side // 2
                x, y = poses[env, 0] + ahead * dx - right * dy, poses[env, 1] + ahead * dy + right * dx
                for channel in range(3):
                    inside = 0 <= x < width and 0 <= y < height
                    view[column, row, channel] = cells[env, x, y, channel] if inside else _OUTSIDE[channel]
                kind = view[column, row, 0]
                clear[column] = kind != _WALL and (kind != _DOOR or view[column, row, 2] == _OPEN)
            # Light passes along the row one way and then the other, and from each lit, clear cell to the next row.
            for start, stop, step in ((0, side - 1, 1), (side - 1, 0, -1)):
                for column in range(start, stop, step):
                    if seen[column, row] and clear[column]:
                        seen[column + step, row] = True
                        if row:
                            seen[column, row - 1] = seen[column + step, row - 1] = True
            for column in range(side):
                if not seen[column, row]:
                    view[column, row] = 0
        view[side // 2, side - 1] = carried[env, :3]
