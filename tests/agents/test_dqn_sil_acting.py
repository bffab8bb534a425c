import numpy as np
import pytest

from explore_agents import DQNSIL
from explore_agents.dqn_sil.acting import HeldActions, ReturnThenExplore
from tests.agents.test_agents import vector
from tests.agents.test_dqn_sil import NEVER, RewardsAtTheEnd
from tests.helpers import Idle


def settings(**changes):
    return DQNSIL(Idle(), replay_size=1, **changes).settings


def test_games_return_to_every_count_of_rewards_and_mostly_the_highest():
    envs = 4000
    turns, everywhere = (
        ReturnThenExplore(envs, settings(patience=2), np.random.default_rng(0)),
        np.ones(envs, bool),
    )
    turns.start(everywhere)
    assert turns.on_policy(np.zeros(envs)).mean() == 0.25
    turns.most_rewards = 3
    turns.start(everywhere)
    shares = [turns.on_policy(np.full(envs, count)).mean() for count in range(4)]
    np.testing.assert_allclose(shares, [0.95, 0.9, 0.85, 0], atol=0.03)
    for _ in range(2):
        turns.note(np.zeros(envs), ~everywhere, ~everywhere, everywhere, np.zeros(envs))
    practising, others = np.split(turns.on_policy(np.zeros(envs)), [envs // 4])
    assert (practising.mean(), others.mean()) == (pytest.approx(0.95, abs=0.03), 0)
    turns.note(np.ones(envs), everywhere, ~everywhere, ~everywhere, np.zeros(envs))
    assert turns.on_policy(np.full(envs, 2)).all()  # a reward of the Q head's hands over to the policy


def test_random_actions_are_held_for_a_power_law_of_steps():
    envs, options = 4000, settings(epsilon=1, longest_hold=3)
    held, best = HeldActions(envs, 10**6, options, np.random.default_rng(0)), np.full(envs, -1)
    held.start(np.ones(envs, bool))
    actions = [held.choose(best, np.full(envs, step > 0)) for step in range(4)]
    one = 6 / np.pi**2
    np.testing.assert_allclose(
        [np.mean(a == actions[0]) for a in actions], [1, 1 - one, 1 - 1.25 * one, 0], atol=0.03
    )


class RewardsOnce(Idle):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward * (self.time == 1), *rest


@pytest.mark.parametrize("reward", [0, 1])
def test_a_game_that_has_scored_and_then_stalled_is_truncated(reward):
    env = vector(lambda: RewardsOnce(length=NEVER, reward=reward))
    agent = DQNSIL(env, stall_steps=2, learning_starts=NEVER).learn(200)
    records, games = agent.replay.records[:200], agent.collector.scores.episodes
    assert games == records["done"].sum()
    assert games > 10 if reward else games == 0
    assert not records["terminated"].any()


def test_a_quarter_of_the_envs_wait_for_a_reward_that_comes_long_after_patience_runs_out():
    env = vector(lambda: RewardsAtTheEnd(length=50))
    agent = DQNSIL(env, patience=5, stall_steps=2, learning_starts=NEVER).learn(4000)
    later = agent.replay.records[:4000].reshape(-1, 4)[50:]
    played_to_the_reward = (later["on_policy"] & later["terminated"]).sum(axis=0)
    assert played_to_the_reward[0] > 15
    assert not played_to_the_reward[1:].any()
