"""Schedules, the bonus alone, and freezing."""

import dataclasses

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import explore
from explore.reward import IntrinsicReward
from explore_agents import DQN, PPO
from tests.helpers import TWO, Chain, Constant, Idle, visits


def rewards(env, steps):
    env.reset(seed=0)
    return [env.step(0)[1] for _ in range(steps)]


@pytest.mark.parametrize(
    "beta",
    [
        explore.LinearSchedule(1, 0.25, 3),
        {"start": 1, "end": 0.25, "steps": 3},
        lambda step: max(1 - step / 4, 0.25),
    ],
)
def test_a_schedule_follows_the_transitions_so_far(beta):
    assert rewards(explore.wrap(Idle(), Constant, beta=beta), 5) == [1, 0.75, 0.5, 0.25, 0.25]


def test_a_schedule_moves_within_a_rollout_and_survives_saving(tmp_path):
    def envs():
        return SyncVectorEnv([Idle] * 2)

    agent = PPO(envs(), "tests.helpers:Constant", explore.LinearSchedule(1, 0, 16), rollout_steps=2).learn(4)
    agent.save(tmp_path / "agent.pt")
    with pytest.raises(explore.InputError, match="named code of yours"):
        PPO.load(tmp_path / "agent.pt", envs())
    loaded = PPO.load(tmp_path / "agent.pt", envs(), bonus=Constant)
    loaded.collect(until=100)
    assert loaded.bonus_rewards().tolist() == [[0.75, 0.75], [0.625, 0.625]]


@pytest.mark.parametrize(
    ("beta", "message"),
    [({"start": 1, "stop": 0}, "start, end and steps"), (lambda step: np.nan, "finite"), ("much", "finite")],
)
def test_a_bad_coefficient_is_named(beta, message):
    with pytest.raises(explore.InputError, match=message):
        explore.wrap(Idle(), Constant, beta=beta)


def test_with_no_task_weight_the_reward_is_the_bonus_and_the_info_stays_true():
    env = explore.wrap(Idle(reward=5.0), Constant, beta=0.5, extrinsic_coef=0)
    env.reset()
    _, reward, _, _, info = env.step(0)
    assert (reward, info["extrinsic_reward"]) == (0.5, 5)


@pytest.mark.parametrize("agent_class", [PPO, DQN])
def test_an_agent_on_the_bonus_alone_ignores_the_task_but_reports_its_score(agent_class):
    given, unpaid = (agent_class(Idle(reward=r), "count", extrinsic_coef=0).learn(1024) for r in (5.0, 0.0))
    assert (given.episode_return, unpaid.episode_return) == (40, 0)
    assert all(
        (a == b).all() for a, b in zip(given.model.parameters(), unpaid.model.parameters(), strict=True)
    )


def test_a_frozen_bonus_gives_without_counting_until_it_is_thawed():
    env = explore.wrap(Chain(), "count", beta=1)
    rewards(env, 3)
    env.freeze()
    assert rewards(env, 3) + rewards(env, 3) == pytest.approx([1 + 2**-0.5] * 6)
    env.freeze(False)
    assert rewards(env, 1) + rewards(env, 1) == pytest.approx([1 + 2**-0.5, 1 + 3**-0.5])


def test_an_evaluation_env_gives_on_the_training_envs_scale():
    training, evaluation = explore.wrap(Chain(), "rnd"), explore.wrap(Chain(), "rnd", frozen=True)
    with pytest.raises(explore.InputError, match="no scale"):
        rewards(evaluation, 1)
    rewards(training, 3)
    evaluation.load_state_dict(training.state_dict())
    assert rewards(evaluation, 1) == rewards(evaluation, 1) == pytest.approx(rewards(training, 1))


@pytest.mark.parametrize(("gamma", "discounted_sum"), [(0.5, 1.75), (1, 3)])
def test_the_normaliser_discounts_by_its_gamma(gamma, discounted_sum):
    intrinsic = IntrinsicReward(Constant(TWO, TWO), normalize=True, gamma=gamma)
    intrinsic.observe(dataclasses.replace(visits([0, 1, 0]), valid=np.ones((3, 1), bool)))
    assert intrinsic.scale.returns.tolist() == [discounted_sum]
