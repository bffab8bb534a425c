"""Montezuma's rooms, recognised in the frames of ale-py's native vector env, which does not show its RAM."""

import functools
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from explore_envs import montezuma
from explore_envs.atari import AtariGame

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
        views = _view(frames)
        own = np.abs(views - np.stack([_pictures(room)[0] for room in self.rooms.tolist()])).mean(axis=1)
        self._steady[own <= _SAME] = 0
        for game in np.flatnonzero(own > _SAME).tolist():
            here = int(self.rooms[game])
            distances = {
                room: np.abs(_pictures(room) - views[game]).mean(axis=1).min()
                for room in (here, *neighbours(here))
            }
            nearest = min(distances, key=distances.__getitem__)
            clearly_nearer = distances[nearest] < _CLEARLY_NEARER * distances[here]
            self._steady[game] = self._steady[game] + 1 if clearly_nearer else 0
            if self._steady[game] >= _STEADY_STEPS:
                self.rooms[game], self._steady[game] = nearest, 0


@functools.cache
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
    for beside, x, action in ((room + 1, 0, _LEFT), (room - 1, 153, _RIGHT)):
        game.reset()
        montezuma.place(game.ale, beside % _ROOMS, x, _TORCH if torch else 0)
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
def _pictures(room: int) -> NDArray[np.int16]:
    """How a room looks: one view, and for the dark floor another by torchlight."""
    lights = (False, True) if room in montezuma.PYRAMID[-1] else (False,)
    return _view(np.stack([walk_into(_spare_game(), room, torch=torch)[-1] for torch in lights]))


@functools.cache
def _spare_game() -> AtariGame:
    return AtariGame("ALE/MontezumaRevenge-v5", sticky_actions=0)


def _view(frames: NDArray[np.uint8]) -> NDArray[np.int16]:
    """Every third row beneath the score."""
    return frames[:, 19::3].reshape(len(frames), -1).astype(np.int16)
