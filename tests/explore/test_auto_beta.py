import gymnasium
import numpy as np
import pytest

import explore
from explore.reward import AutoBeta
from tests.helpers import TWO, Constant, Idle, visits


def target(rewards):
    auto = AutoBeta()
    auto.add(np.full(len(rewards), 4.0), np.array(rewards, float))
    assert auto.beta == auto.target / 4
    return auto.target


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([0] * 999 + [1], 0.003 * 25 / 26),  # a goal, found once
        ([0] * 3800 + [1] * 200, 0.05 * 0.05),  # found often: a twentieth of the mean reward
        ([0] * 99_975 + [1] * 25, 0.0015),
        ([1] * 1000, 0.05),
        ([-1] * 1000, 0.05),  # a cost of time
        ([-1, 0] * 500, 10),  # a cost of acting
    ],
)
def test_the_mean_intrinsic_reward_follows_the_tasks(rewards, expected, scale):
    assert target(scale * np.array(rewards)) == pytest.approx(scale * expected)


@pytest.mark.parametrize("place", [0, 50, 99])
def test_it_does_not_matter_when_in_the_opening_a_cost_comes(place):
    auto = AutoBeta()
    for step in range(1000):
        auto.add(np.ones(1), np.array([-1.0 * (step % 100 == place)]))
    assert auto.target == pytest.approx(20 * 0.01)


def test_with_no_reward_a_goal_worth_one_is_assumed():
    assert target([0] * 10) == 0.003


def test_costs_that_the_agent_has_learned_to_avoid_do_not_bring_the_bonus_back():
    auto = AutoBeta()
    for cost in [5.0] * 4 + [0.0] * 40:
        auto.add(np.ones(1024), np.full(1024, -cost))
    assert auto.target < 1e-4


@pytest.mark.parametrize(("coefficient", "expected"), [(1, 5), (0.1, 0.5), (0, 0.003)])
def test_a_wrapper_follows_the_weighted_reward_and_saves_what_it_has_seen(coefficient, expected):
    env = explore.wrap(Idle(reward=100.0), Constant, beta="auto", extrinsic_coef=coefficient)
    env.reset(seed=0)
    assert env.step(0)[4]["intrinsic_reward"] == pytest.approx(expected)
    frozen = explore.wrap(Idle(), Constant, frozen=True)
    frozen.load_state_dict(env.state_dict())
    frozen.reset(seed=0)
    assert frozen.step(0)[4]["intrinsic_reward"] == pytest.approx(expected)


def test_attach_takes_it():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("MlpPolicy", gymnasium.make("CartPole-v1"), n_steps=8, batch_size=8, n_epochs=1)
    explore.sb3.attach(model, Constant, beta="auto")
    np.testing.assert_allclose(model.learn(8).rollout_buffer.rewards, 1.05)


def test_mistakes_are_explained():
    with pytest.raises(explore.InputError, match=r"Transitions\(reward="):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="auto").observe(visits([0]))
    with pytest.raises(explore.InputError, match="no rewards for beta='auto' to follow"):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="auto").score(visits([0]))
    with pytest.raises(explore.InputError, match="a schedule or 'auto', not 'atuo'"):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="atuo")
