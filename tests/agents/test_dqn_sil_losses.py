import numpy as np
import pytest
import torch

from explore_agents import DQNSIL
from explore_agents.dqn_sil import losses
from explore_agents.dqn_sil.networks import Heads
from tests.agents.test_dqn_sil import NEVER
from tests.helpers import Chain


def test_novelty_is_the_excess_over_the_mean_whatever_the_unit():
    bonus = np.array([0.1, 0.2, 0.5, 9.0])
    np.testing.assert_allclose(losses.novelty(bonus, 0.2, 0.2), [0, 0, 1.5, 44])
    np.testing.assert_allclose(losses.novelty(bonus * 1e-4, 0.2e-4, 0.2e-4), [0, 0, 1.5, 44], atol=1e-9)


def test_advantage_learning_lowers_only_returns_below_the_best():
    assert losses.advantage_learning(
        np.array([1.0, 5]), np.array([4.0, 4]), np.array([2.0, 2]), 0.5
    ).tolist() == [0, 5]


@pytest.mark.parametrize(
    ("value", "advantages", "logits", "mask", "odds"),
    [
        (0.3, [0.05, 0, 0.025], [0, 0, 0], None, [0.5, -0.5, 0]),  # σ is 0.05
        (-0.3, [7.05, 7, 9], [0, 0, 9], [True, True, False], [0.5, -0.5, -np.inf]),
        (0, [1, -1, 0], [0, 0, 0], None, [1, -1, 0]),
        (1, [0, 0, 0], [2, 0, 0], None, [1.9, 0, 0]),
    ],
)
def test_the_policy_moves_towards_better_actions_and_otherwise_towards_random_play(
    value, advantages, logits, mask, odds
):
    heads = Heads(None, *(torch.tensor([each]).float() for each in (value, advantages, logits)), None)
    found = losses.improved_policy(heads, mask and np.array([mask]))
    np.testing.assert_allclose(found[0], np.exp(odds) / np.exp(odds).sum(), atol=1e-4)


class LosesALife(Chain):
    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"lives": 1 if obs[0] >= 2 else 2}


@pytest.mark.parametrize(
    ("env", "spare_lives", "q", "value"),
    [
        (Chain(), False, [5.25, 4.5, 3], [1.75, 1.5, 1]),
        (Chain(truncate=True), False, [6.25, 6.5, 7], [2.25, 2.5, 3]),
        (LosesALife(), False, [4.6875, 3.375, 3], [1.5625, 1.125, 1]),
        (LosesALife(), True, [5.25, 4.5, 3], [1.5625, 1.125, 1]),
    ],
)
def test_targets_bootstrap_at_a_time_limit_and_are_discounted_at_a_lost_life(env, spare_lives, q, value):
    discounts = {"gamma": 0.5, "bonus_gamma": 0.5, "life_discount": 0.25, "td_lambda": 1}
    agent = DQNSIL(env, learning_starts=NEVER, **discounts).learn(3)
    batch, ones = agent.replay.sequences(np.array([0]), 3), np.ones((3, 1))
    heads = Heads(
        torch.tensor([4.0, 4, 4, 8]).repeat(2, 1).T, torch.full((4,), 4.0), *torch.zeros(2, 4, 2), None
    )
    targets, surprise = losses.targets(
        batch, heads, 3 * ones, ones, np.full((3, 1), spare_lives), agent.settings
    )
    assert (targets["q"][:, 0].tolist(), targets["value"][:, 0].tolist()) == (q, value)
    assert surprise[:, 0].tolist() == [max(each - 4, 0) for each in q]


@pytest.mark.parametrize(
    ("episodes", "most_rewards", "spare"), [(47, 2, False), (48, 2, True), (48, 3, False)]
)
def test_lives_are_spare_only_after_the_furthest_reward_once_that_is_routine(episodes, most_rewards, spare):
    agent = DQNSIL(LosesALife(), learning_starts=NEVER, q_extrinsic_coef=0, td_lambda=0).learn(3 * episodes)
    agent.who_acts.most_rewards = most_rewards  # the life is lost with the second reward
    agent.target.head.bias.data.fill_(10)
    agent.add_targets(agent.replay.sequences(np.array([0]), 3))
    kept, lost, _ = agent._cache.ring.records["q"][:3]
    assert lost / kept == pytest.approx(1 if spare else 0.5)
