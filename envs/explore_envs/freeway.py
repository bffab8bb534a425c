"""What this project knows about Freeway: where the chicken is, and what its start and far side look like."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from explore_envs.atari import AtariGame, game_of, is_atari

GAME = "freeway"
WAIT, UP = 0, 1
_HEIGHT_BYTE, _START, _FAR_SIDE = 14, 6, 160


def at_start(ram: NDArray[np.uint8]) -> bool:
    return bool(ram[_HEIGHT_BYTE] <= _START)


def on_far_side(ram: NDArray[np.uint8]) -> bool:
    """In the last lane or beyond. The chicken is put back at the start the moment that it scores."""
    return bool(ram[_HEIGHT_BYTE] >= _FAR_SIDE)


def probes(env_id: str, count: int = 8, **protocol: Any) -> dict[str, NDArray[np.uint8]]:
    """The probes that come ready for an env. Only Freeway has any: "start" and "far_side".

    Each is `count` observations in different traffic, from a game of their own.
    """
    if not is_atari(env_id) or game_of(env_id) != GAME:
        return {}
    protocol.update(sticky_actions=0.0, max_episode_frames=108_000, full_action_space=False)
    game = AtariGame(env_id, **protocol)
    game.reset(seed=0)
    start = [game.step(WAIT)[0] for _ in range(10 * count)][9::10]
    far_side: list[NDArray[np.uint8]] = []
    while len(far_side) < count:
        obs, _, done, _, info = game.step(UP)
        if on_far_side(info["ram"]):
            far_side.append(obs)
        if done:
            game.reset()
    return {"start": np.stack(start), "far_side": np.stack(far_side)}
