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


def test_random_play_on_the_fast_emulator_stays_in_the_first_room():
    env, random = explore_envs.show_room(explore_envs.make_atari(GAME, 2)), np.random.default_rng(0)
    env.reset(seed=0)
    assert {room for _ in range(300) for room in env.step(random.integers(18, size=2))[4]["room"]} == {1}
