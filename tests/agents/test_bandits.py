import inspect
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.core.arrays import map_tree
from explore_agents import bandits, choice
from explore_agents.runs.bandit_comparison import POLICIES, make_policy
from explore_envs.bandits import BernoulliBandit, DriftingBandit, GaussianBandit

HISTORY = [(0, 1), (0, 0), (0, 1), (1, 0), (1, 1)]


def after(policy, history=HISTORY):
    for arm, reward in history:
        policy.update(*(np.full(policy.runs, value) if policy.runs else value for value in (arm, reward)))
    return policy


def shares(policy, *context):
    return np.bincount(policy.choose(*context), minlength=policy.arms) / policy.runs


def test_indices_of_the_shared_history():
    assert after(bandits.UCB1(2)).indices()[0] == pytest.approx([1.7025038, 1.7686362], abs=1e-7)
    assert after(bandits.BayesUCB(2)).indices()[0] == pytest.approx([0.8093128, 0.7408510], abs=1e-7)
    assert shares(after(bandits.Thompson(2, runs=100_000)))[0] == pytest.approx(22 / 35, abs=0.005)
    assert after(bandits.IntervalEstimation(2, z=3)).indices()[0] == pytest.approx([2 / 3 + 1, 0.5 + 1.5])


def test_gaussian_posteriors():
    student = after(bandits.GaussianBayesUCB(2), [(0, 1), (0, 2), (0, 3), (0, 4), *[(1, 0)] * 5])
    assert student.indices()[0, 0] == pytest.approx(3.557159, abs=1e-6)
    normal = after(bandits.GaussianThompson(1, noise=2, prior_mean=1, prior_std=1), [(0, 3), (0, 5)])
    assert np.ravel(normal.posterior) == pytest.approx([(1 + 8 / 4) / 1.5, 1.5**-0.5])


def test_pokers_prices():
    policy = after(bandits.POKER(3, horizon=106), [(0, 1), (0, 1), (0, 1), (0, 0), (1, 1), (1, 0)])
    assert policy.indices()[0] == pytest.approx([3.85266, 2.46624, 13.125], abs=1e-5)


def test_poker_leaves_its_opening_on_noise_free_arms():
    result = bandits.simulate(
        bandits.POKER(3, 50, runs=50), GaussianBandit([0, 1, 0.5], noise=0, runs=50), 50
    )
    assert result.optimal[-1] == 1


def test_chances_of_the_dithering_rules():
    given = [(0, 1), (1, 2), (2, 3)]
    assert shares(after(bandits.Boltzmann(3, 1.0, runs=100_000), given)) == pytest.approx(
        [0.09, 0.2447, 0.6652], abs=0.005
    )
    decaying = bandits.Boltzmann(3, np.log(5), decay=True, runs=100_000)
    assert shares(after(decaying, given)) == pytest.approx([0.09, 0.2447, 0.6652], abs=0.005)
    tied = after(bandits.EpsilonGreedy(3, 0.3, runs=100_000), [(0, 1), (2, 1)])
    assert shares(tied) == pytest.approx([0.45, 0.1, 0.45], abs=0.005)
    softmax = after(bandits.VDBESoftmax(3, sigma=1e-9, runs=100_000), given)  # its ε stays 1
    assert shares(softmax) == pytest.approx([0.09, 0.2447, 0.6652], abs=0.005)


def test_how_epsilon_and_pursuit_move():
    assert after(bandits.VDBE(2), [(0, 0.5)]).epsilon == pytest.approx([0.62246], abs=1e-5)
    assert after(bandits.DecayingEpsilon(2, c=0.1, gap=0.5)).epsilon == pytest.approx(0.8 / 6)
    assert after(bandits.Pursuit(2, 0.2), [(1, 1)]).probabilities[0] == pytest.approx([0.4, 0.6])
    assert after(bandits.Optimistic(2), [(0, 1), (0, 1)]).values[0] == pytest.approx([4.24, 5])


def test_a_critical_context_stops_exploration():
    policy = after(
        bandits.ContextualEpsilon(2, critical=[[0, 0], [9, 9]], threshold=0.8, runs=1000), [(1, 1)]
    )
    assert (policy.epsilon([0, 0.1]), policy.epsilon([0, np.log(5)])) == pytest.approx((0, 0.75))
    assert shares(policy, np.zeros((1000, 2)))[1] == 1
    assert shares(policy, np.full((1000, 2), 99))[1] == pytest.approx(0.5, abs=0.05)


def test_gaussian_noise_is_clipped_afterwards():
    noisy = choice.gaussian_noise(
        np.zeros((20_000, 2)), 2.0, np.random.default_rng(0), spaces.Box(np.float32([-99, 0]), 99)
    )
    assert (noisy[:, 0].std(), np.mean(noisy[:, 1] == 0)) == pytest.approx((2, 0.5), abs=0.03)


GITTINS = {
    (1, 1): (0.702889, 0.761434, 0.869860),
    (2, 1): (0.800056, 0.838141, 0.910177),
    (3, 1): (0.845196, 0.873568, 0.928498),
    (1, 2): (0.500129, 0.560111, 0.700543),
    (1, 3): (0.379628, 0.433406, 0.567099),
    (2, 2): (0.634633, 0.681037, 0.784359),
    (3, 3): (0.600999, 0.639169, 0.730787),
    (10, 2): (0.869493, 0.883809, 0.918260),
}


@pytest.mark.parametrize("arm", GITTINS)
def test_gittins_indices(arm):
    assert [bandits.gittins_index(*arm, gamma) for gamma in (0.9, 0.95, 0.99)] == pytest.approx(
        GITTINS[arm], abs=2e-6
    )


def test_other_index_values():
    assert (bandits.gittins_index(3, 2, 0.8), bandits.gittins_index(3, 2, 0)) == pytest.approx(
        (0.67144, 0.6), abs=1e-4
    )
    assert [bandits.brezzi_lai_index(1, 1, gamma) for gamma in (0.9, 0.95, 0.99)] == pytest.approx(
        [0.6397, 0.6566, 0.8908], abs=1e-4
    )
    assert after(bandits.Gittins(2, 0.9), [(0, 1), (1, 0), (1, 0)]).indices()[0] == pytest.approx(
        [0.800056, 0.379628], abs=2e-6
    )


@pytest.mark.parametrize(
    ("means", "constant"),
    [
        ([0.9, 0.6], 0.9639),
        ([0.9, 0.8], 2.2521),
        ([0.55, 0.45], 4.9833),
        ([0.9] + [0.6] * 9, 8.675),
        ([0.9] + [0.8, 0.7, 0.6] * 3, 13.5526),
        ([0.55] + [0.45] * 9, 44.8496),
    ],
)
def test_lai_robbins_constants(means, constant):
    assert bandits.lai_robbins_constant(means) == pytest.approx(constant, abs=1e-4)


def test_other_measures():
    assert bandits.hoeffding_radius(4, 0.1) == pytest.approx(0.6119, abs=1e-4)
    assert bandits.lai_robbins_constant([1, 0.5], noise=2) == pytest.approx(16)
    assert bandits.regret([0.9, 0.6], [[5, 10], [1, 0]]) == pytest.approx([3, 0])
    assert bandits.ucb1_bound([0.75, 0.25], np.e) == pytest.approx(16 + (1 + np.pi**2 / 3) / 2)


@pytest.mark.parametrize(
    ("policy", "references"),
    [
        ("ucb1", [(22.8, 0.2), (25.0, 0.2)]),
        ("thompson", [(4.1, 0.1), (11.6, 0.4)]),
        ("bayes-ucb", [(3.3, 0.1), (10.9, 0.3)]),
        ("epsilon-greedy", [(18.9, 0.3), (17.4, 0.7)]),
        ("decaying-epsilon:gap={gap}", [(5.8, 0.4), (13.0, 0.5)]),
        ("pursuit", [(16.4, 0.1), (11.0, 0.4)]),
        ("poker:cap_start=false", [(5.6, 0.9), (20.9, 1.1)]),
    ],
)
def test_regret_on_auers_problems(policy, references):
    for means, (expected, error) in zip(([0.9, 0.6], [0.55, 0.45]), references, strict=True):
        problem = BernoulliBandit(means, runs=300)
        result = bandits.simulate(
            make_policy(policy.format(gap=means[0] - means[1]), problem, 1000, 0), problem, 1000
        )
        assert abs(result.regret[-1] - expected) < 3 * np.hypot(error, result.regret_error[-1])


def test_a_constant_step_follows_drifting_arms():
    def regret(**options):
        return bandits.simulate(
            bandits.EpsilonGreedy(10, runs=100, **options), DriftingBandit(runs=100), 3000
        ).regret[-1]

    assert regret(step_size=0.1) < 0.8 * regret()


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_learns_online_refuses_bad_input_whole_and_resumes(name):
    def build():
        return POLICIES[name](
            3, **({"horizon": 300} if "horizon" in inspect.signature(POLICIES[name]).parameters else {})
        )

    policy, problem = build(), BernoulliBandit([1, 1, 1])
    assert type(policy.choose()) is int
    bandits.simulate(policy, problem, 20)
    state = policy.state_dict()
    for arm, reward in [(3, 1), (-1, 1), (0.5, 1), ("a", 1), (0, np.nan), (0, "1"), ([0, 1], [1, 1])]:
        with pytest.raises(explore.InputError, match=r"arm|reward"):
            policy.update(arm, reward)
    twin = build()
    twin.load_state_dict(state)
    map_tree(np.testing.assert_array_equal, policy.state_dict(), state)
    first, second = (bandits.simulate(each, BernoulliBandit([0.1, 0.9, 0.1]), 200) for each in (policy, twin))
    np.testing.assert_array_equal(first.regret, second.regret)
    assert first.optimal[-100:].mean() > 0.6


@pytest.mark.parametrize("cls", [bandits.UCB1, bandits.Thompson, bandits.BayesUCB, bandits.Gittins])
def test_a_reward_out_of_range_changes_no_run(cls):
    policy = cls(2, runs=2)
    with pytest.raises(explore.InputError, match=r"from 0 to 1, not 1\.5"):
        policy.update([0, 1], [1, 1.5])
    assert (policy.pulls.sum(), policy.round) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy ucb", "Did you mean 'ucb1'"),
        ("--policy epsilon-greedy:epsilon=2", "epsilon must be a finite number from 0 to 1"),
        ("--policy boltzmann:temperature=0", "above 0"),
        ("--policy boltzmann:temprature=1", "Did you mean 'temperature'"),
        ("--policy ucb1 --problem gaussian", "give c"),
        ("--means 0.5,2", "from 0 to 1"),
        ("--means a,b", "takes numbers"),
        ("--runs 0", "at least 1"),
    ],
)
def test_the_command_names_bad_input(command, arguments, message):
    status, printed = command(f"bandit {arguments}")
    assert (status, len(printed.splitlines())) == (2, 1)
    assert message in printed


def test_the_command_compares_and_draws(command):
    status, printed = command(
        "bandit --means 0.9,0.6 --runs 50 --steps 200 --policy Thompson --policy ucb1:c=2 --out r.svg"
    )
    regrets = [float(line.split()[1]) for line in printed.splitlines()[1:3]]
    assert status == 0
    assert regrets[0] < regrets[1]
    assert "Lai-Robbins" in Path("r.svg").read_text()
