import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.bonuses.counting import pseudo_counts
from tests.helpers import TWO, visits


class Frequencies(explore.DensityModel):
    """ρ(s) = N(s)/n."""

    stateful = ("counts",)

    def __init__(self, states):
        self.counts = np.zeros(states)

    def query(self, obs):
        seen, total = self.counts[obs], self.counts.sum()
        with np.errstate(divide="ignore"):
            return np.log(seen / max(total, 1)), np.log((seen + 1) / (total + 1))

    def learn(self, obs):
        logs = []
        for state in obs:
            logs.append(self.query(state))
            self.counts[state] += 1
        return np.transpose(logs)


def frequency_bonus(**options):
    return explore.PseudoCount(spaces.Discrete(6), TWO, model=Frequencies(6), **options)


def test_the_frequency_model_gives_the_true_count_and_total():
    states = np.concatenate([[0, 1], np.random.default_rng(0).integers(5, size=200)])
    bonus = frequency_bonus()
    given = bonus.observe(visits(states))[:, 0]
    earlier = np.array([np.sum(states[:t] == state) for t, state in enumerate(states)])
    np.testing.assert_allclose(given, 1 / np.sqrt(earlier + 0.01), rtol=1e-6)
    np.testing.assert_allclose(bonus.pseudo_count(np.arange(6)), np.bincount(states, minlength=6), rtol=1e-6)
    np.testing.assert_allclose(bonus.pseudo_count_total(np.arange(6)), len(states), rtol=1e-6)
    np.testing.assert_allclose(bonus.pseudo_count_total([2], log=True), np.log(len(states)), rtol=1e-6)


def test_pairs_are_counted_apart_for_each_action():
    bonus = frequency_bonus(state_action=True)
    bonus.observe(visits([0, 1, 1, 0, 1, 0, 0], actions=[0, 0, 0, 1, 1, 1, 1]))
    np.testing.assert_allclose(bonus.pseudo_count([0, 1, 0, 1], action=[0, 0, 1, 1]), [1, 2, 3, 1], rtol=1e-6)


def test_no_gain_means_an_infinite_count_and_no_bonus():
    assert pseudo_counts(np.array([0.0, -0.3]), np.array([-1.0, -1.0])).tolist() == [np.inf, np.inf]
    bonus = frequency_bonus()
    assert bonus.observe(visits([3, 3]))[:, 0].tolist() == [10, 0]  # ρ is already 1 at the second
    assert bonus.pseudo_count([3]) == np.inf


def test_gain_decay_scales_the_nth_gain_by_c_over_root_n():
    given = frequency_bonus(gain_decay=0.1).observe(visits([0, 1, 0]))[2, 0]
    count = (1 - 2 / 3) / np.expm1(0.1 / np.sqrt(3) * np.log((2 / 3) / (1 / 2)))
    assert given == pytest.approx(1 / np.sqrt(count + 0.01), rel=1e-6)


def test_a_users_model_keeps_the_laws():
    explore.check_bonus(frequency_bonus(state_action=True), new_process=False)


def test_pairs_with_continuous_actions_are_refused_by_name():
    with pytest.raises(explore.InputError, match=r"Box\(-1.0, 1.0"):
        explore.CTS(TWO, spaces.Box(-1, 1, (2,)), state_action=True)
