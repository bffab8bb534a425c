import gymnasium
import numpy as np
import pytest

import explore
from explore.auto_beta import AutoBeta
from tests.helpers import TWO, Constant, Idle, visits


def target(rewards, batch=500):
    auto = AutoBeta()
    for part in np.array_split(np.array(rewards, float), max(len(rewards) // batch, 1)):
        auto.add(np.full(len(part), 4.0), part)
    return 4 * auto.beta


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-1, 0), (1e-6, 0), (1e6, 0), (1, 1000), (1, -0.001)])
@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([-1, 1] * 1280, 0.3 / (1 + (2560 + 10) / 500)),  # dense: σ = 1, and every step is evidence
        (([0] * 499 + [1]) * 4, 0.3 * 0.04468 / (1 + (7.984 / 0.04468 + 2000 / 256) / 500)),
    ],
)
def test_the_mean_intrinsic_reward_follows_the_spread_alone(rewards, expected, scale, offset):
    assert target(scale * np.array(rewards) + offset) == pytest.approx(abs(scale) * expected, rel=1e-3)


@pytest.mark.parametrize("reward", [0, 0.001, -0.001, 0.1, -1e6])
def test_a_constant_reward_says_nothing(reward):
    assert target([reward] * 1280) == pytest.approx(0.003 / 1.01)


@pytest.mark.parametrize("place", [0, 50])
def test_it_matters_little_when_the_first_cost_comes(place):
    costs = [-1.0 * (np.arange(1000) % 100 == each) for each in (place, 99)]
    assert target(costs[0], batch=1) == pytest.approx(target(costs[1], batch=1), rel=0.1)


@pytest.mark.parametrize("is_only_reward", [False, True])
def test_it_stays_bounded_when_the_bonus_dies_out(is_only_reward):
    auto = AutoBeta()
    auto.is_only_reward = is_only_reward
    auto.add(np.ones(4096), np.zeros(4096))
    for _ in range(2000):
        auto.add(np.zeros(2048), np.zeros(2048))
    assert auto.beta == pytest.approx(1e7 if is_only_reward else 100 * 0.003 / (1 + auto.steps / 128_000))


@pytest.mark.parametrize(("coefficient", "spread"), [(1, 100), (0.1, 10), (0, 0.01)])
def test_a_wrapper_follows_the_weighted_reward_and_saves_what_it_has_seen(coefficient, spread):
    env = explore.wrap(task := Idle(reward=100.0), Constant, beta="auto", extrinsic_coef=coefficient)
    env.reset(seed=0)
    env.step(0)
    task.reward = -100.0
    expected = pytest.approx(0.3 * spread, rel=0.01)
    assert env.step(0)[4]["intrinsic_reward"] == expected
    frozen = explore.wrap(Idle(), Constant, frozen=True)
    frozen.load_state_dict(env.state_dict())
    frozen.reset(seed=0)
    assert frozen.step(0)[4]["intrinsic_reward"] == expected


def test_under_attach_it_ends_before_the_training_does():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("MlpPolicy", gymnasium.make("CartPole-v1"), n_steps=8, batch_size=8, n_epochs=1, seed=0)
    explore.sb3.attach(model, Constant, beta="auto")
    expected = 1 + 0.003 * np.array([1, 1, 1, 0.75, 0.5, 0.25, 0, 0])
    for _ in range(2):
        rewards = model.learn(8, reset_num_timesteps=False).rollout_buffer.rewards[:, 0]
        np.testing.assert_allclose(rewards, expected, rtol=1e-6)


def test_a_state_of_format_3_gives_a_spread():
    saved = {"steps": 2000, "bonus_size": 4.0, "mean_reward": 0.002, "largest": 1.0, "successes": 4}
    (auto := AutoBeta()).load_state_dict(saved | {"highest_cost": 0.0, "opening": np.zeros(0)})
    assert 4 * auto.beta == pytest.approx(target(([0] * 499 + [1]) * 4))


def test_mistakes_are_explained():
    with pytest.raises(explore.InputError, match=r"Transitions\(reward="):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="auto").observe(visits([0]))
    with pytest.raises(explore.InputError, match="no rewards for beta='auto' to follow"):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="auto").score(visits([0]))
    with pytest.raises(explore.InputError, match="a schedule or 'auto', not 'atuo'"):
        explore.IntrinsicReward(Constant(TWO, TWO), beta="atuo")
