import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.networks.statistics import ReturnScale
from tests.helpers import TWO, Constant, visits

STATES = spaces.Discrete(4)


def count():
    return explore.Count(STATES, TWO)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: explore.Sum(count(), Constant(STATES, TWO), weights=[2, -1]), lambda b: 2 * b - 1),
        (lambda: explore.Product(count(), count()), lambda b: b * b),
        (lambda: explore.Clipped(count(), 0.55, 0.8), lambda b: b.clip(0.55, 0.8)),
    ],
)
def test_combines_its_parts_and_keeps_the_laws(build, expected):
    bonus = build()
    np.testing.assert_allclose(
        bonus.observe(visits([1] * 4))[:, 0], expected(np.arange(1, 5) ** -0.5), atol=1e-6
    )
    assert bonus.pseudo_count([1]) == 4
    explore.check_bonus(build, new_process=False)


def test_one_object_cannot_be_two_parts():
    part = count()
    with pytest.raises(explore.InputError, match="twice"):
        explore.Sum(part, explore.Normalized(part))


def test_the_return_runs_along_time_within_each_env_and_skips_invalid_rows():
    random = np.random.default_rng(0)
    rewards, valid = random.exponential([1, 5, 20], (40, 3)), random.random((40, 3)) < 0.8
    returns, history, given, expected = np.zeros(3), [], [], np.zeros((40, 3))
    for t in range(40):
        for env in np.flatnonzero(valid[t]):
            floor = np.sqrt(np.mean(np.square([*given, rewards[t, env]])))
            expected[t, env] = rewards[t, env] / max(np.std(history or [0]), floor)
        for env in np.flatnonzero(valid[t]):
            returns[env] = 0.9 * returns[env] + rewards[t, env]
            history.append(returns[env])
            given.append(rewards[t, env])
    np.testing.assert_allclose(ReturnScale(0.9).advance(rewards, valid), expected, rtol=1e-9)


@pytest.mark.parametrize("gamma", [0, 0.99])
def test_a_constant_bonus_is_never_given_more_than_one(gamma):
    given = explore.Normalized(Constant(STATES, TWO), gamma).observe(visits([0] * 3000))
    assert given[0] == given.max() == 1


def test_normalising_keeps_the_laws_and_survives_a_change_in_the_number_of_envs():
    bonus = explore.Normalized(explore.RND(STATES, TWO))
    bonus.observe(visits([0, 1]))
    explore.check_bonus(bonus, new_process=False)
    bonus.observe(explore.Transitions([[0, 1]], [[0, 0]], [[1, 2]]))
    assert (len(bonus.scale.returns), bonus.scale.count) == (2, 4)


def test_parts_that_name_a_curve_alike_each_keep_theirs():
    states = spaces.Discrete(4)
    bonus = explore.make_bonus("count + count + rnd + noveld", states, TWO)
    bonus.parts[1].observe(visits([3]))
    bonus.observe(visits([0, 1]))
    assert [bonus.metrics()[tag] for tag in ("coverage/keys", "coverage/keys_2")] == [2, 3]
    assert list(bonus.update()) == ["rnd", "rnd_4"]
