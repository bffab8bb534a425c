import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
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
    assert not bonuses[50:100].any()  # of 4,000 tiles, each is still unseen with a chance of 0.75 ** 50
    assert bonuses[100] == 1


def test_floats_share_a_tile_within_a_bin():
    bonus = explore.Tiles(spaces.Box(0, 1, (2,)), TWO, bins=2)
    assert bonus.observe(visits([[0.1, 0.1], [0.4, 0.2], [0.4, 0.6]]))[:, 0].tolist() == [1, 0, 1]


def paid_after_learning(space, warm_up, walk):
    bonus = explore.Tiles(space, TWO)
    bonus.observe(visits(warm_up))
    bonus.update()
    first = np.arange(len(walk))[:, None] == 0
    return bonus.observe(dataclasses.replace(visits(walk), first=first))[:, 0] > 0


@pytest.mark.parametrize("constants", [0, 30, 31, 500])
def test_a_new_position_is_new_however_many_entries_never_change(constants):
    cells = np.stack(np.divmod(np.arange(49), 7), axis=1) / 6
    walk = np.hstack([cells[:, :1], np.zeros((49, constants)), cells[:, 1:]])
    paid = paid_after_learning(spaces.Box(0, 1, (2 + constants,)), np.tile(walk, (6, 1)), walk)
    assert paid.sum() >= 48  # of 49, as two tiles may share a slot. Rows and columns alone would give 13


@pytest.mark.parametrize("noise", ["random", "standard_normal"])
def test_floats_that_are_drawn_afresh_are_not_new(noise):
    draws = getattr(np.random.default_rng(0), noise)((2100, 4))
    walk = np.column_stack([abs(np.arange(2100) // 10 % 20 - 10), draws])
    paid = paid_after_learning(spaces.Box(-np.inf, np.inf, (5,)), walk[:2000], walk[2000:])
    assert np.flatnonzero(paid).tolist() == list(range(0, 100, 10))  # the steps that move


def test_standing_still_is_never_paid_whatever_other_envs_do():
    obs = np.random.default_rng(0).uniform(-1, 1, (1201, 16, 27))
    obs[:, 0] = obs[0, 0]
    steps = explore.Transitions(obs[:-1], np.zeros((1200, 16), int), obs[1:])
    paid = explore.Tiles(spaces.Box(-1, 1, (27,)), TWO).observe(steps) > 0
    assert not paid[1:, 0].any()
    assert paid[1000:, 1:].mean() > 0.5


def test_an_episode_with_no_end_is_forgotten_every_thousand_steps():
    paid = explore.Tiles(spaces.Discrete(6), TWO).observe(visits(np.arange(4000) % 6))[:, 0] > 0
    assert paid.reshape(4, 1000).sum(axis=1).tolist() == [6, 5, 5, 5]


def test_an_update_does_not_end_the_warm_up():
    bonus = explore.Tiles(spaces.Box(-np.inf, np.inf, (1,)), TWO)
    for values in np.arange(64.0).reshape(8, 8, 1):
        bonus.observe(visits(values))
        bonus.update()
    assert bonus.observations.leaves[0].range.tolist() == [[0], [63]]


def after_a_warm_up_from_0_to_1(*later):
    bonus = explore.Tiles(spaces.Box(-np.inf, np.inf, (1,)), TWO)
    for values in [np.arange(1024) % 64 / 63, *later]:
        bonus.observe(visits(values[:, None]))
        bonus.update()
    return bonus


@pytest.mark.parametrize(("far", "ends"), [(7, [0, 8]), (-7, [-7, 1])])
def test_bins_widen_until_they_cover_where_the_agent_goes(far, ends):
    bonus = after_a_warm_up_from_0_to_1(*[np.linspace(0, far, 100)] * 6)
    assert bonus.observations.leaves[0].range[:, 0].tolist() == ends


def test_a_rare_outlier_does_not_widen_them():
    bonus = after_a_warm_up_from_0_to_1(*[np.append(np.linspace(0, 1, 20), 1e6)] * 6)
    assert bonus.observations.leaves[0].range[:, 0].tolist() == [0, 1]


def test_wider_bins_do_not_inherit_the_counts_of_the_old_ones():
    bonus = after_a_warm_up_from_0_to_1(np.full(10, 1.5))
    assert bonus.observations.leaves[0].range[:, 0].tolist() == [0, 2]
    assert bonus.observe(visits([[1.9]])).item() == 1  # in the last bin, which had 64 visits as 0.95 to 1
