import numpy as np
import pytest

import explore_envs
from explore_envs.montezuma_rooms import RoomTracker, neighbours, walk_into

GAME = "ALE/MontezumaRevenge-v5"


@pytest.mark.parametrize(("room", "expected"), [(1, [0, 2, 5]), (3, [4, 9]), (19, [11, 18, 20])])
def test_neighbours_follow_the_pyramid(room, expected):
    assert neighbours(room) == expected


def test_a_walk_through_the_rooms_is_followed_from_pixels():
    game, tracker = explore_envs.AtariGame(GAME, sticky_actions=0), RoomTracker(1)
    for room in (1, 2, 6, 7, 13, 12, 13, 14):
        walk_into(game, room)
        for _ in range(5):
            obs, *_, info = game.step(0)
            tracker.see(obs[None, -1])
        assert tracker.rooms[0] == info["room"] == room


def test_a_real_climb_down_the_floors_is_followed():
    """Each floor has its own colours, which moving the player by its room alone would not show."""
    game, tracker, seen = explore_envs.AtariGame(GAME, sticky_actions=0), RoomTracker(1), []
    game.reset()
    right, down, x_address = 3, 5, 42
    for x, action in [(153, right), (77, down), (153, right), (77, down), (77, down)]:
        game.ale.setRAM(x_address, x)
        here = game.step(0)[4]["room"]
        assert any(game.step(action)[4]["room"] != here for _ in range(100))
        for _ in range(10):
            obs, *_, info = game.step(down)
            tracker.see(obs[None, -1])
        seen.append((info["room"], tracker.rooms[0]))
    assert seen == [(room, room) for room in (2, 6, 7, 13, 21)]


def test_random_play_on_the_fast_emulator_stays_in_the_first_room():
    env, random = explore_envs.show_room(explore_envs.make_atari(GAME, 2)), np.random.default_rng(0)
    env.reset(seed=0)
    assert {room for _ in range(300) for room in env.step(random.integers(18, size=2))[4]["room"]} == {1}
