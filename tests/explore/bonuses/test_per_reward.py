import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore_agents import DQN, PPO

SPACES = spaces.Discrete(10), spaces.Discrete(2)


def steps(states, reward_count, first=None):
    states = np.array(states)[:, None]
    counts = None if reward_count is None else np.array(reward_count)[:, None]
    return explore.Transitions(states, 0 * states, states, first, reward_count=counts)


def test_each_reward_starts_the_counts_afresh_until_the_last_copy():
    bonus = explore.PerReward(explore.Count(*SPACES), copies=3)
    rewards = bonus.observe(steps([4] * 7, [0, 0, 1, 0, 2, 3, 900]))
    np.testing.assert_allclose(rewards[:, 0] ** -2, [1, 2, 1, 3, 1, 2, 3], rtol=1e-6)
    assert bonus.last_counts.tolist() == [0, 1, 0, 2, 0, 1, 2]
    np.testing.assert_allclose(bonus.score(steps([4, 4], [0, 1]))[:, 0] ** -2, [4, 2], rtol=1e-6)
    assert bonus.pseudo_count(np.array([4, 5])).tolist() == [7, 0]
    assert bonus.metrics()["coverage/keys"] == 3


class SinceFirst(explore.Bonus):
    episodic, stateful, age = True, ("age",), 0

    def visit(self, batch):
        return [setattr(self, "age", 1 if first else self.age + 1) or self.age for first in batch.first]


def test_an_episodic_copy_forgets_the_episode_before():
    bonus, first = explore.PerReward(SinceFirst(*SPACES)), np.array([[1], [0], [0], [0]] * 2, bool)
    assert bonus.observe(steps([0] * 8, [0, 0, 1, 1] * 2, first))[:, 0].tolist() == [1, 2, 1, 2] * 2


@pytest.mark.parametrize("name", ["cts", "rnd", "e3b", "count + simhash"])
def test_it_keeps_the_laws(name):
    explore.check_bonus(explore.make_bonus(name, *SPACES, per_reward=3), new_process=False)


@pytest.mark.parametrize(
    ("counts", "message"), [(None, "needs the reward_count"), ([0], "has shape"), ([0, -1], "at least 0")]
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(explore.InputError, match=message):
        explore.make_bonus("count", *SPACES, per_reward=2).observe(steps([1, 2], counts))


class RewardsOnce(gymnasium.Env):
    """One state. The third of an episode's four steps is rewarded, and the first is penalised."""

    observation_space, action_space = SPACES

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, {1: -1.0, 3: 5.0}.get(self.time, 0.0), self.time == 4, False, {}


def wrapped(**options):
    env = explore.wrap(RewardsOnce(), "count", **options)
    for _ in range(2):
        env.reset()
        for _ in range(4):
            env.step(0)
    return env


@pytest.mark.parametrize(
    "train",
    [
        wrapped,
        lambda **options: PPO(RewardsOnce(), "count", bonus_options=options).learn(8),
        lambda **options: DQN(
            RewardsOnce(), "count", bonus_options=options, rescore_bonus=True, learning_starts=0
        ).learn(8),
    ],
)
def test_wrappers_and_agents_count_the_positive_rewards_of_each_episode(train):
    parts = train(per_reward=3).bonus.parts
    assert [part.pseudo_count(np.array([0])).item() for part in parts] == [4, 4, 0]
