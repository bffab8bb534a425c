"""Numbers whose bounds are missing, wide or untrue."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses.registry import BONUSES
from explore.checks import map_fields
from explore.spaces import Codec
from tests.helpers import TWO, visits
from tests.pretend_gpu import pretend_gpu

OPTIONS = {name: {} for name in BONUSES if name not in ("bass", "pixelcnn")}
OPTIONS |= {"count": {"bins": 6}, "first-visit": {"bins": 6}}
GRID = np.stack(np.divmod(np.arange(100), 10), axis=1) + 0.5


def box(low=-np.inf, high=np.inf, size=2, dtype=np.float64):
    return spaces.Box(low, high, (size,), dtype)


def walks(steps, envs=2, seed=0):
    """Two entries wander. The third waits for six steps, so that its unit comes late."""
    random = np.random.default_rng(seed)
    moves = random.normal(size=(steps + 1, envs, 3))
    moves[:7, :, 2] = 0
    path = moves.cumsum(axis=0)
    return explore.Transitions(path[:-1], random.integers(2, size=(steps, envs)), path[1:])


def rescaled(steps, unit, offset):
    return explore.Transitions(steps.obs * unit + offset, steps.action, steps.next_obs * unit + offset)


def part(steps, first, last):
    return map_fields(lambda array: None if array is None else array[first:last], steps)


def given_with_updates(bonus, steps, every):
    given = []
    for first in range(0, len(steps.action), every):
        given.append(bonus.observe(part(steps, first, first + every)))
        bonus.update()
    return np.concatenate(given)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_bonus_is_the_same_in_any_offset_and_unit(name):
    steps = walks(15)
    plain, *others = (
        given_with_updates(
            explore.make_bonus(name, box(size=3), TWO, **OPTIONS[name]), rescaled(steps, unit, offset), 5
        )
        for unit, offset in [(1, 0), (2**-20, 1), (2**12, -1e9)]
    )
    assert plain.std() > 0
    for other in others:
        np.testing.assert_allclose(other, plain, rtol=2e-3, atol=1e-5)


@pytest.mark.filterwarnings("ignore::explore.core.errors.ReadingWarning")
@pytest.mark.parametrize(
    ("space", "unit", "offset"),
    [
        (box(0, 4096), 409.6, 0),
        (box(), 409.6, 1e6),
        (box(), 1e-4, 0),
        (box(0), 50, 0),
        (box(-1e6, 1e6), 0.1, 0),
        (box(*np.finfo(np.float64).max * np.array([-1, 1])), 3, 0),
        (box(-1, 1), 10, 0),
        (box(-1, 1), 10, -5),
        (box(0, 10**6, dtype=np.int64), 2, 0),
    ],
)
def test_a_tour_of_a_hundred_places_finds_most_of_them_new(space, unit, offset):
    places = (GRID * unit + offset).astype(space.dtype)
    for bonus in (explore.Count(space, TWO, bins=10), explore.SimHash(space, TWO, bits=128)):
        assert (bonus.observe(visits(places)) == 1).sum() >= 80
    cts = explore.CTS(space, TWO)
    cts.observe(visits(places[[0] * 50 + [1, 10] * 5]))
    home, far = cts.pseudo_count(places[[0, -1]])
    assert far < 1 < 20 < home


def test_wide_bounds_are_believed_once_values_fill_them():
    wide, narrow = explore.Count(box(0, 4096), TWO, bins=5), explore.Count(box(0, 1), TWO, bins=5)
    for bonus, side in ((wide, 4096), (narrow, 1)):
        bonus.observe(visits(GRID / 10 * side))
        assert bonus.pseudo_count(GRID / 10 * side).tolist() == [4] * 100


def test_counts_survive_each_move_of_the_range():
    bonus, places = explore.Count(box(size=1), TWO, bins=8), np.array([[1], [2], [1], [9], [2], [1], [9.0]])
    assert bonus.observe(visits(places))[:, 0] ** -2 == pytest.approx([1, 1, 2, 1, 2, 3, 2])
    assert bonus.last_counts.tolist() == [0, 0, 1, 0, 1, 2, 1]


def test_a_bonus_pickles_in_its_warm_up_and_goes_on_with_other_envs():
    bonus = explore.Count(box(), TWO, bins=10)
    bonus.observe(visits(GRID[:3]))
    bonus, wide = pickle.loads(pickle.dumps(bonus)), GRID.reshape(25, 4, 2)
    bonus.observe(explore.Transitions(wide, np.zeros((25, 4), int), wide))
    assert bonus.pseudo_count(GRID[:4]).tolist() == [2, 2, 2, 1]


def test_a_state_before_any_value_holds_no_nan_and_makes_a_bonus_forget_its_range():
    fresh, used = explore.SimHash(box(), TWO), explore.SimHash(box(), TWO)
    assert "nan" not in repr(fresh.state_dict())
    used.observe(visits(GRID * 1000))
    used.load_state_dict(fresh.state_dict())
    np.testing.assert_array_equal(used.observe(visits(GRID)), fresh.observe(visits(GRID)))


@pytest.mark.parametrize("name", ["simhash", "cfn", "rnd"])
def test_a_gpu_scales_as_the_cpu_does(name):
    steps = walks(10)
    expected = given_with_updates(explore.make_bonus(name, box(size=3), TWO), steps, 2)
    with pretend_gpu():
        given = given_with_updates(explore.make_bonus(name, box(size=3), TWO, device="cuda"), steps, 2)
    np.testing.assert_allclose(given, expected, rtol=1e-4)


def test_an_unsigned_scalar_is_trained_on():
    bonus = explore.RND(spaces.Box(0, 2**40, (), np.uint64), TWO)
    bonus.observe(visits([1, 2, 3]))
    assert pickle.loads(pickle.dumps(bonus)).update()["rnd"] > 0


def test_an_episodes_memory_survives_each_move_of_the_range():
    path = np.array([0, 5, 10, 5, 0, 20, 10.0])[:, None, None]
    bonus = explore.NovelD(box(size=1), TWO, alpha=0)
    given = bonus.observe(explore.Transitions(path[:-1], np.zeros((6, 1), int), path[1:]))
    assert (given[:, 0] > 0).tolist() == [True, True, False, False, True, False]


def test_after_the_warm_up_cells_stay_put_and_go_on_past_the_range():
    bonus = explore.Count(box(), TWO, bins=4)
    bonus.observe(visits(np.tile([[100.0, 7], [108, 7]], (600, 1))))
    assert not bonus.state_dict()["_warm_up"]["kept"]
    [leaf] = bonus.observations.leaves
    values = np.array([[100, 7], [103, 7], [108, 7], [104 + 4 * 2.8, 7], [104 - 4 * 8, 7]])
    assert leaf.cells(values, 4)[:, 0].tolist() == [0, 1, 3, 6, -5]  # 2·(1 ± (1 + ln z)), rounded down
    late = [[100, 7.5], [100, 7], [100, 6.5], [100, 7.5], [1e6, 7]]
    assert bonus.observe(visits(late))[:, 0] ** -2 == pytest.approx([1, 601, 1, 2, 1])


@pytest.mark.filterwarnings("ignore::explore.core.errors.ReadingWarning")
@pytest.mark.parametrize("seed", range(6))
def test_batching_and_saving_do_not_move_a_range(seed, monkeypatch):
    monkeypatch.setattr("explore.spaces.ranges._MOST_ROWS", 16)
    random = np.random.default_rng(seed)
    low = random.choice([-np.inf, -1e5, -2, -50], 3)
    space, steps = spaces.Box(low, -low, dtype=np.float64), walks(14, random.integers(1, 4), seed)
    whole = explore.CTS(space, TWO).observe(steps)
    parts, state = [], None
    for time in range(14):
        bonus = explore.CTS(space, TWO)
        if state is not None:
            bonus.load_state_dict(state)
        parts.append(bonus.observe(part(steps, time, time + 1)))
        state = bonus.state_dict()
    np.testing.assert_allclose(np.concatenate(parts), whole, rtol=1e-5)


def test_values_outside_untrue_bounds_differ_and_a_small_overshoot_is_the_edge():
    bonus = explore.Count(box(0, 1, size=1), TWO, bins=2)
    assert bonus.observe(visits([[0.9], [1.02]]))[1, 0] == pytest.approx(0.5**0.5)
    assert bonus.observe(visits([[30.0], [90.0]])).tolist() == [[1], [1]]


@pytest.mark.parametrize("bound", [30, 500, 1e6, np.inf])
def test_bounds_that_values_hardly_fill_play_no_part(bound):
    bonus = explore.Count(box(-bound, bound), TWO, bins=10)
    bonus.observe(visits(np.tile(GRID, (3, 1))))
    assert bonus.pseudo_count(GRID).tolist() == [3] * 100


def test_count_bins_floats_by_default_and_keeps_whole_ones_exact():
    bonus = explore.Count(box(0, 160, size=1), TWO)
    bonus.observe(visits([[0.5], [9.5], [10.5], [40], [41]]))
    assert bonus.pseudo_count([[3.3], [12.1], [40], [42], [40.5]]).tolist() == [2, 1, 1, 0, 0]


def outgrowing(bonus):
    """x jitters through the warm-up, and then goes up to 100 while y stays below 0. Returns places by side of y."""
    random = np.random.default_rng(0)

    def points(x, y, count):
        return visits(np.stack([random.uniform(*x, count), random.uniform(*y, count)], axis=1))

    for steps in points((-1e-3, 1e-3), (-1, 1), 1100), points((0, 100), (-1, 0), 3000):
        bonus.observe(steps)
        bonus.update()
    return points((50, 100), (0.2, 1), 200), points((50, 100), (-1, -0.2), 200)


def test_simhash_sees_one_entry_after_another_has_outgrown_its_range():
    new, old = (
        bonus.score(steps).mean() for bonus in [explore.SimHash(box(), TWO)] for steps in outgrowing(bonus)
    )
    assert new > 3 * old


def test_a_models_range_grows_with_its_values():
    new, _ = outgrowing(bonus := explore.make_bonus("cfn", box(), TWO))
    features = bonus.observations.leaves[0].array_features(new.next_obs[:, 0], centred=True)
    assert 0.9 < abs(features).max() < 1.01


def test_wide_actions_are_kept_apart():
    bonus = explore.Count(TWO, box(0, 4096, size=1), state_action=True)
    given = bonus.observe(visits([0] * 4, np.array([[100], [3000], [1500], [3010.0]])))
    assert given[:, 0] ** -2 == pytest.approx([1, 1, 1, 2])


def test_agents_and_reading_1_take_unbounded_numbers_as_they_are():
    bonus = explore.RND(box(), TWO, reading=1)
    bonus.observe(visits(GRID))
    for codec in (bonus.observations, Codec(box())):
        assert codec.leaves[0].features(torch.tensor([[7.0, -30]]), False).tolist() == [[7, -30]]


def test_a_state_brings_its_reading_and_a_refused_one_changes_nothing():
    old, new = explore.CTS(box(), TWO, reading=1), explore.CTS(box(), TWO)
    old.observe(visits(GRID)), new.observe(visits(GRID))
    answers = [bonus.pseudo_count(GRID).tolist() for bonus in (old, new)]
    states = old.state_dict(), new.state_dict()
    with pytest.raises(explore.InputError, match="side"):
        new.load_state_dict(explore.CTS(box(), TWO, side=5, reading=1).state_dict())
    assert new.pseudo_count(GRID).tolist() == answers[1] != answers[0]
    for state, answer in zip(states, answers, strict=True):
        new.load_state_dict(state)
        assert new.pseudo_count(GRID).tolist() == answer


@pytest.mark.parametrize("name", ["rnd", "icm"])
def test_rows_are_kept_in_the_spaces_dtype_whatever_the_first_came_in(name):
    space, given = box(0, 1, dtype=np.float32), []
    for rest in (np.zeros((4, 2), int), np.zeros((4, 2), np.float32)):
        bonus = explore.make_bonus(name, space, TWO)
        bonus.observe(visits(rest)), bonus.observe(visits(GRID / 10)), bonus.update()
        given.append(bonus.score(visits(GRID / 10)))
    np.testing.assert_array_equal(*given)
