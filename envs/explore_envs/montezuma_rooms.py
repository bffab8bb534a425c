"""Montezuma's rooms, recognised in the frames of ale-py's native vector env, which does not show its RAM."""

import functools
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from explore_envs import montezuma
from explore_envs.atari import AtariGame
from explore_envs.compiler import compiled

_START, _ROOMS, _TORCH = 1, 24, 0b1000_0000
_RIGHT, _LEFT = 3, 4
_SAME = 0.5  # grey levels: the player and the enemies differ from a room's picture by less
_CLEARLY_NEARER = 0.6
_STEADY_STEPS = 3  # a frame between two rooms is as black as a dark one


def show_room(env: VectorEnv[Any, Any, Any]) -> VectorEnv[Any, Any, Any]:
    """A `make_atari` env of Montezuma's Revenge with `info["room"]`, for curves. Others are unchanged."""
    return _ShowRoom(env) if getattr(env, "game", None) == montezuma.GAME else env


class RoomTracker:
    """Moves each game to a neighbouring room when its frames look clearly more like that one.

    Many rooms look alike, but few neighbours do. Those that do are dark ones, and count as one until lit.
    """

    def __init__(self, games: int) -> None:
        self.rooms, self._steady = np.full(games, _START), np.zeros(games, int)

    def restart(self, rows: NDArray[np.bool_]) -> None:
        self.rooms[rows], self._steady[rows] = _START, 0

    def see(self, frames: NDArray[np.uint8]) -> None:
        """Note each game's newest frame, [N, 84, 84]."""
        distances = np.full((len(frames), _ROOMS), np.inf)
        _measure(_view(frames), _pictures(), _candidates()[self.rooms], distances)
        own = distances[np.arange(len(frames)), self.rooms]
        clearly_nearer = (own > _SAME) & (distances.min(axis=1) < _CLEARLY_NEARER * own)
        self._steady = (self._steady + 1) * clearly_nearer
        moved = self._steady >= _STEADY_STEPS
        self.rooms[moved], self._steady[moved] = distances[moved].argmin(axis=1), 0


def neighbours(room: int) -> list[int]:
    """The rooms beside, above and below."""
    places = {
        each: (floor, each - (rooms[0] + rooms[-1]) // 2)
        for floor, rooms in enumerate(montezuma.PYRAMID)
        for each in rooms
    }
    return [each for each, place in places.items() if np.abs(np.subtract(place, places[room])).sum() == 1]


def walk_into(game: AtariGame, room: int, *, torch: bool = False) -> NDArray[np.uint8]:
    """Restart `game` at the edge of `room`, and return its observation. A room is drawn only as it is entered."""
    floor = next(index for index, rooms in enumerate(montezuma.PYRAMID) if room in rooms)
    for beside, x, action in ((room + 1, 0, _LEFT), (room - 1, 153, _RIGHT)):
        game.reset()
        montezuma.place(game.ale, beside % _ROOMS, x, _TORCH if torch else 0, floor)
        obs, _, _, _, info = [game.step(action) for _ in range(4)][-1]
        if info["room"] == room:  # otherwise that side has a wall
            break
    return obs


class _ShowRoom(VectorWrapper):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._tracker = RoomTracker(env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._tracker.restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        self._tracker.restart(terminated | truncated)
        self._tracker.see(obs[:, -1])
        return obs, reward, terminated, truncated, info | {"room": self._tracker.rooms.copy()}


@functools.cache
def _candidates() -> NDArray[np.bool_]:
    """[from, to]: the rooms that a game can be in after one step."""
    return np.array([np.isin(range(_ROOMS), [room, *neighbours(room)]) for room in range(_ROOMS)])


@functools.cache
def _pictures() -> NDArray[np.uint8]:
    """[rooms, 2, n]: how each room looks without the torch and with it, which lights the dark floor."""
    game = AtariGame("ALE/MontezumaRevenge-v5", sticky_actions=0)
    lights = [
        (room, lit and room in montezuma.PYRAMID[-1]) for room in range(_ROOMS) for lit in (False, True)
    ]
    frames = np.stack([walk_into(game, room, torch=torch)[-1] for room, torch in lights])
    return _view(frames).reshape(_ROOMS, 2, -1)


def _view(frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Every third row beneath the score."""
    return np.ascontiguousarray(frames[:, 19::3]).reshape(len(frames), -1)


@compiled
def _measure(
    views: NDArray[np.uint8],
    pictures: NDArray[np.uint8],
    wanted: NDArray[np.bool_],
    distances: NDArray[np.float64],
) -> None:
    """Lower the `wanted` entries of `distances`, [N, rooms], to the mean difference from the room's nearer picture."""
    for game, room in np.argwhere(wanted):
        view = views[game]
        for picture in pictures[room]:
            total = np.int32(0)
            for pixel in range(len(view)):
                total += abs(np.int32(view[pixel]) - np.int32(picture[pixel]))
            distances[game, room] = min(distances[game, room], total / len(view))
