import dataclasses
import enum
import fractions
import itertools
from collections import Counter

import gymnasium
import minigrid.wrappers
import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.kernels.count_table import CountTable
from tests.helpers import TWO, visits

PLANE = spaces.Box(-1, 1, (2,))


def test_gives_by_visits_in_order_of_time_then_env():
    bonus = explore.Count(spaces.Discrete(5, start=3), TWO)
    states = np.array([[3, 3, 4], [4, 3, 7]])
    given = bonus.observe(explore.Transitions(np.full((2, 3), 5), np.zeros((2, 3), int), states))
    np.testing.assert_allclose(given, np.array([[1, 2, 1], [2, 3, 1]]) ** -0.5, rtol=1e-6)
    assert bonus.pseudo_count([3, 4, 5, 7]).tolist() == [3, 2, 0, 1]


@pytest.mark.parametrize("length", [1, 8, 11, 16, 17, 300])
def test_the_table_agrees_with_a_counter_as_it_grows(length):
    random = np.random.default_rng(length)
    pool = np.zeros((3000, length), np.uint8)  # sparse keys, which a weak digest would confuse
    for _ in range(2):
        pool[np.arange(3000), random.integers(length, size=3000)] = random.integers(256, size=3000)
    keys, table, counter = pool[random.integers(3000, size=9000)], CountTable(), Counter()
    expected = [counter.update([key.tobytes()]) or counter[key.tobytes()] for key in keys]
    assert table.add(keys).tolist() == expected
    assert table.get(pool).tolist() == [counter[key.tobytes()] for key in pool]
    assert table.size == len(counter)


def test_equal_values_are_one_state_whatever_their_dtype_or_sign():
    bonus = explore.Count(PLANE, TWO)
    bonus.observe(visits(np.array([[0.0, 0.1]], np.float32)))
    assert bonus.pseudo_count(np.array([[-0.0, 0.1]], np.float64)) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"key": lambda obs: (int(obs[0] >= 0), "up" if obs[1] >= 0 else "down")},
        {"key": lambda obs: obs >= 0},
        {"key": lambda obs: np.floor(obs), "batched": True},
        {"bins": 2},
    ],
)
def test_keys_merge_states(options):
    bonus = explore.Count(PLANE, TWO, **options)
    bonus.observe(visits([[0.1, 0.2], [0.9, 0.5], [-0.3, 0.2]]))
    assert bonus.pseudo_count([[0.5, 0.5], [-0.5, 0.5], [0.5, -0.5]]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("batched", [False, True])
def test_a_key_may_be_an_int_in_one_call_and_a_float_in_the_next(batched):
    kinds = iter([int, float])
    bonus = explore.Count(spaces.Discrete(5), TWO, key=lambda obs: obs.astype(next(kinds)), batched=batched)
    bonus.observe(visits([4]))
    assert bonus.pseudo_count([4]) == 1


@pytest.mark.parametrize(
    ("key", "message"), [(lambda obs: object(), "must return"), (lambda obs: np.nan, "NaN")]
)
def test_an_unusable_key_is_refused(key, message):
    bonus = explore.Count(PLANE, TWO, key=key)
    with pytest.raises(explore.InputError, match=message):
        bonus.observe(visits([[0.0, 0.0]]))
    assert bonus.counter.table.size == 0


def test_pairs_count_the_state_acted_in():
    bonus = explore.Count(spaces.Discrete(3), TWO, state_action=True)
    bonus.observe(explore.Transitions(obs=[[0, 0, 0]], action=[[1, 1, 0]], next_obs=[[2, 2, 2]]))
    assert bonus.pseudo_count([0, 0, 2], action=[1, 0, 1]).tolist() == [2, 1, 0]
    with pytest.raises(explore.InputError, match="give action="):
        bonus.pseudo_count([0])


def test_agrees_with_minigrids_position_bonus():
    def position_env():
        env = gymnasium.make("MiniGrid-Empty-5x5-v0")
        space = spaces.MultiDiscrete([5, 5])
        return gymnasium.wrappers.TransformObservation(
            env, lambda _: np.array(env.unwrapped.agent_pos), space
        )

    ours, theirs = (
        explore.wrap(position_env(), "count", beta=1),
        minigrid.wrappers.PositionBonus(position_env()),
    )
    for episode in range(3):
        ours.reset(seed=episode), theirs.reset(seed=episode)
        for action in np.random.default_rng(episode).integers(3, size=20):
            assert ours.step(action)[1] == pytest.approx(theirs.step(action)[1], rel=1e-6)


@pytest.mark.parametrize(("megabytes", "exact"), [(1, True), (0.001, False)])
def test_the_sketch_keeps_its_size_and_never_counts_too_few(megabytes, exact):
    states, space = np.random.default_rng(0).integers(500, size=5000), spaces.Discrete(500)
    table, sketch = explore.Count(space, TWO), explore.Count(space, TWO, sketch_megabytes=megabytes)
    table.observe(visits(states)), sketch.observe(visits(states))
    assert (sketch.last_counts >= table.last_counts).all()
    assert (sketch.pseudo_count(np.arange(500)) == np.bincount(states)).all() == exact
    assert sketch.counter.table.nbytes == pytest.approx(1e6 * megabytes, abs=16)
    explore.check_bonus(sketch, new_process=False)


@dataclasses.dataclass
class Place:
    x: int


@pytest.mark.parametrize(
    "key",
    [
        lambda n: 2**20_000 + n,
        lambda n: frozenset([n, "door"]),
        lambda n: {0: n, "held": None},
        lambda n: fractions.Fraction(n, 3),
        lambda n: complex(0, n),
        lambda n: bytearray([n]),
        lambda n: list(enum.Enum("Room", "hall cellar attic"))[n],
        Place,
    ],
)
def test_any_plain_value_is_a_key(key):
    bonus = explore.Count(spaces.Discrete(3), TWO, key=lambda obs: key(int(obs)))
    assert bonus.observe(visits([1, 2, 1]))[:, 0] ** -2 == pytest.approx([1, 1, 2])


def test_a_batched_key_may_return_its_columns():
    bonus = explore.Count(spaces.Discrete(9), TWO, key=lambda obs: (obs // 4, obs % 2), batched=True)
    bonus.observe(visits([0, 2]))  # as many rows as columns
    assert bonus.pseudo_count([0, 1, 4]).tolist() == [2, 0, 0]


def test_a_table_saved_with_chained_digests_keeps_its_keys():
    key, table = np.arange(40, dtype=np.uint8)[None], CountTable()
    saved = CountTable.of(
        np.array([[0xA538B6C926C0B51E, 0x530C63E7A30233B9, 5]], np.uint64), True
    ).state_dict()
    table.load_state_dict({name: saved[name] for name in ("slots", "size")})
    assert [table.get(key)[0], table.add(key)[0], table.add_one(key)] == [5, 6, 7]
    (heir := CountTable()).load_state_dict(table.state_dict())
    assert heir.get(key) == 7


def test_a_digest_depends_on_the_order_of_its_words():
    keys = np.array(list(itertools.permutations(range(7))), np.uint64).view(np.uint8)
    table = CountTable()
    table.add(keys)
    assert [len(set(words)) for words in table.entries().T[:2]] == [len(keys)] * 2


@pytest.mark.parametrize("name", ["count", "simhash"])
def test_on_frames_a_place_repeats_and_another_place_is_new(name):
    frames = np.random.default_rng(0).integers(12, 243, (7, 7)).repeat(12, 0).repeat(12, 1) // 8 * 8 + 4
    frames = np.broadcast_to(frames, (4, 4, 84, 84)).astype(np.uint8)
    frames[:3, -1, 12:36, 12:24] = frames[3, -1, 48:72, 60:72] = 255  # the player, here or there
    frames[1, :-1] = 0  # another way of getting here
    frames[2, -1, 0, :2] += np.array([3, 253], np.uint8)  # a flicker
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    steps = explore.Transitions(frames[:, None], np.zeros((4, 1), int), frames[:, None])
    bonus = explore.make_bonus(name, space, TWO)
    bonus.observe(steps)
    assert bonus.pseudo_count(frames).tolist() == [3, 3, 3, 1]


def test_without_downscaling_every_pixel_of_a_stack_counts():
    frames = np.zeros((2, 4, 84, 84), np.uint8)
    frames[1, 0, 0, 0] = 1
    bonus = explore.Count(spaces.Box(0, 255, (4, 84, 84), np.uint8), TWO, downscale=0)
    bonus.observe(explore.Transitions(frames[:1, None], np.zeros((1, 1), int), frames[:1, None]))
    assert bonus.pseudo_count(frames).tolist() == [1, 0]
