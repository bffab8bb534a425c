import itertools
from collections import Counter

import numpy as np
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits


def test_it_matches_a_plain_twin():
    random = np.random.default_rng(0)
    states, first = random.integers(5, size=(200, 3, 4)), random.random((200, 3)) < 0.02
    counts, in_episode, expected = Counter(), [set(), set(), set()], np.zeros((200, 3))
    for time, env in np.ndindex(200, 3):
        tiles = set(itertools.combinations(enumerate(states[time, env]), 2))
        counts.update(tiles)
        known = set() if first[time, env] else in_episode[env]
        expected[time, env] = bool(tiles - known) / min(counts[tile] for tile in tiles)
        in_episode[env] = known | tiles
    bonus = explore.Tiles(spaces.MultiDiscrete([5] * 4), TWO)
    steps = explore.Transitions(states, np.zeros((200, 3), int), states, first)
    np.testing.assert_allclose(bonus.observe(steps), expected, rtol=1e-6)
    assert 0.1 < np.mean(expected == 0) < 0.9


def test_noise_fades_though_no_state_repeats():
    space = spaces.Dict(at=spaces.Discrete(2), noise=spaces.MultiBinary(200))
    noise = np.random.default_rng(0).integers(2, size=(101, 200))
    bonuses = explore.Tiles(space, TWO).observe(visits({"at": [0] * 100 + [1], "noise": noise}))[:, 0]
    assert not bonuses[30:100].any()
    assert bonuses[100] == 1


def test_floats_share_a_tile_within_a_bin():
    bonus = explore.Tiles(spaces.Box(0, 1, (2,)), TWO, bins=2)
    assert bonus.observe(visits([[0.1, 0.1], [0.4, 0.2], [0.4, 0.6]]))[:, 0].tolist() == [1, 0, 1]
