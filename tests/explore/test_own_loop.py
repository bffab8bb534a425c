"""`IntrinsicReward` and `StepDecoder`, as a training loop of one's own uses them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, Chain, Constant, read_curves, visits

STATES = spaces.Discrete(3)


def test_observe_remembers_and_score_does_not():
    reward = explore.IntrinsicReward(explore.Count(STATES, TWO), beta=2)
    np.testing.assert_allclose(reward.observe(visits([0, 0, 1]))[:, 0], [2, 2 / 2**0.5, 2], rtol=1e-6)
    for _ in range(2):
        np.testing.assert_allclose(reward.score(visits([0, 2]))[:, 0], [2 / 3**0.5, 2], rtol=1e-6)


def test_tensors_come_back_as_tensors():
    states = torch.tensor([[0, 1]])
    rewards = explore.IntrinsicReward(explore.Count(STATES, TWO), beta=0.5).observe(
        explore.Transitions(states, torch.zeros_like(states), states)
    )
    torch.testing.assert_close(rewards, torch.tensor([[0.5, 0.5]]))


def test_a_bonus_by_name_is_refused_with_the_way_to_build_it():
    with pytest.raises(explore.InputError, match="make_bonus"):
        explore.IntrinsicReward("count")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_loop_gets_what_wrap_gives(mode):
    def envs():
        return gymnasium.vector.SyncVectorEnv([Chain, lambda: Chain(1)], autoreset_mode=mode)

    bare, wrapped, action = envs(), explore.wrap(envs(), "count", beta=1), np.zeros(2, int)
    decoder = explore.StepDecoder.for_env(bare)
    reward = explore.IntrinsicReward(explore.Count(bare.single_observation_space, TWO), beta=1)
    decoder.reset(bare.reset()[0])
    wrapped.reset()
    for _ in range(12):
        ours = reward.observe(decoder.decode(action, *bare.step(action)))[0]
        np.testing.assert_array_equal(ours, wrapped.step(action)[4]["intrinsic_reward"])


def test_each_episodes_intrinsic_reward_is_summed(tmp_path):
    env = gymnasium.wrappers.Autoreset(Chain())
    decoder = explore.StepDecoder.for_env(gymnasium.vector.SyncVectorEnv([Chain]))
    reward = explore.IntrinsicReward(Constant(env.observation_space, TWO), beta=0.5, log_dir=tmp_path)
    decoder.reset(env.reset()[0][None])
    for _ in range(10):
        reward.observe(decoder.decode(np.zeros(1, int), *(np.array([part]) for part in env.step(0)[:4]), {}))
    reward.close()
    assert read_curves(tmp_path)["episode/intrinsic_return"] == [(8, 1.5)]


@pytest.mark.parametrize("damaged", ["bonus", "scale"])
def test_a_state_that_does_not_fit_changes_nothing(damaged):
    trained, fresh = (explore.IntrinsicReward(explore.Count(TWO, TWO)) for _ in range(2))
    trained.observe(visits([0, 0, 0]))
    with pytest.raises(explore.InputError):
        fresh.load_state_dict(trained.state_dict() | {damaged: {}})
    assert (fresh.steps, fresh.bonus.pseudo_count(np.array([0])).tolist()) == (0, [0])


def test_steps_that_a_load_has_undone_reach_no_curve():
    intrinsic = explore.IntrinsicReward(explore.Count(TWO, TWO))
    blank = intrinsic.state_dict()
    intrinsic.observe(visits([0, 0, 0]))
    intrinsic.load_state_dict(blank)
    intrinsic.observe(visits([0]))
    intrinsic.close()
    assert intrinsic.logger.latest["bonus/raw"] == 1


def test_a_built_bonus_must_know_every_choice_of_the_env():
    with pytest.raises(explore.InputError, match=r"built for observations in Discrete\(2\)"):
        explore.wrap(gymnasium.make("FrozenLake-v1"), explore.Count(TWO, TWO))
