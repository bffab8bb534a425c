"""Rewards, spaces and settings of torch that are unusual, but plain in their meaning."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import explore
from explore_agents import DQN, DQNSIL, PPO
from explore_envs import variants
from tests.helpers import Constant, Idle

OFF_POLICY = {"replay_size": 500, "learning_starts": 16, "hidden": [8]}
AGENTS = [(PPO, {"recurrent": True}), (PPO, {}), (DQN, OFF_POLICY), (DQNSIL, OFF_POLICY)]


class Shows(gymnasium.Env):
    """Gives these observations in turn, and records its actions."""

    def __init__(self, space, observations, actions=None, reward=0.0):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(2)
        self.observations, self.reward, self.taken = observations, reward, []

    def reset(self, *, seed=None, options=None):
        return self.observations[0], {}

    def step(self, action):
        self.taken.append(np.copy(action))
        time = len(self.taken)
        return (
            self.observations[time % len(self.observations)],
            self.reward * (time % 3 == 0),
            False,
            time % 8 == 0,
            {},
        )


def weights(agent):
    return torch.cat([each.flatten() for each in agent.model.parameters()])


@pytest.mark.parametrize(("cls", "options"), AGENTS)
def test_a_default_dtype_of_float64_changes_nothing(cls, options):
    def trained():
        agent = cls(gymnasium.make_vec("CartPole-v1", 2), "auto", **options).learn(96)
        return weights(agent), agent.predict([0.1] * 4, first=True)

    expected = trained()
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(trained(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("power", [-140, -90, 80])
def test_ppo_learns_from_rewards_of_any_size(power):
    def actor(scale):
        env = SyncVectorEnv([lambda: variants.make("CartPole-v1", reward_scale=scale)] * 2)
        return PPO(env, rollout_steps=32).learn(192).model.actor.weight

    found = actor(2.0**power)
    assert found.isfinite().all()
    if power > -100:  # smaller rewards are below float32's full precision
        torch.testing.assert_close(found, actor(1), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("bound", "reading", "deviation"), [(1e4, 4, 7000), (1e10, 4, 1), (1e4, 3, 1)])
def test_ppo_tries_all_of_an_action_range_that_is_no_placeholder(bound, reading, deviation):
    env = Shows(spaces.Discrete(2), [0], spaces.Box(-bound, bound))
    PPO(env, reading=reading).learn(256)
    assert np.std(env.taken) == pytest.approx(deviation, rel=0.15)


@pytest.mark.parametrize(("cls", "options"), AGENTS[1:])
def test_an_entry_that_is_left_out_may_hold_anything(cls, options, tmp_path):
    space = spaces.Dict(place=spaces.Box(0, 1, (2,)), debug=spaces.Box(0, 1, (2,)))
    rows = [{"place": np.float32([x, x]), "debug": np.float32([np.nan, np.inf])} for x in (0, 0.5, 1)]
    agent = cls(Shows(space, rows), "count", keys="place", log_dir=tmp_path, **options).learn(48)
    assert agent.predict(rows[0]) in (0, 1)
    assert agent.logger.latest["coverage/observations"] == 3
    with pytest.raises(explore.InputError, match=r"\['debug'\] holds NaN"):
        cls(Shows(space, rows), "count", keys="place", bonus_options={"keys": "debug"}, **options).learn(8)


@pytest.mark.parametrize("bonus", ["count", "auto", "rnd"])
def test_minus_one_in_a_multibinary_is_read_as_zero(bonus):
    flags = np.random.default_rng(0).integers(2, size=(7, 3), dtype=np.int8)
    usual, signed = (
        PPO(Shows(spaces.MultiBinary(3), rows), bonus).learn(32) for rows in (flags, 2 * flags - 1)
    )
    assert torch.equal(weights(usual), weights(signed))
    np.testing.assert_array_equal(signed.predict(2 * flags - 1), usual.predict(flags))
    with pytest.raises(explore.InputError, match="outside MultiBinary"):
        signed.predict([-1, 0, 1])


@pytest.mark.parametrize(("cls", "options"), [(PPO, {"rollout_steps": 16}), *AGENTS[2:]])
def test_with_no_weight_on_the_rewards_nothing_depends_on_them(cls, options):
    def actions(reward):
        env = Shows(spaces.Discrete(5), range(5), reward=reward)
        agent = cls(env, "count", bonus_options={"per_reward": 3}, extrinsic_coef=0, **options).learn(64)
        return np.array(env.taken), weights(agent).detach().numpy()

    np.testing.assert_equal(actions(0.0), actions(1.0))


def test_dqn_sil_takes_a_wrapped_envs_beta():
    def beta(**given):
        return DQNSIL(explore.wrap(Idle(), "count", **given), **OFF_POLICY)._beta

    assert (beta(beta=16), beta(), beta(beta="auto")) == (16, 0.01, 0.01)


def test_an_option_of_ones_own_bonus_keeps_its_default_whatever_its_name():
    class Grid(Constant):
        def __init__(self, observation_space, action_space, *, side=4, batch_size=3, **common):
            super().__init__(observation_space, action_space, **common)
            self.options = side, batch_size

    assert DQNSIL(Idle(), Grid, **OFF_POLICY).bonus.parts[0].options == (4, 3)
    assert explore.wrap(SyncVectorEnv([Idle] * 65), Grid).bonus.options == (4, 3)


@pytest.mark.parametrize("cls", [DQN, DQNSIL])
@pytest.mark.parametrize(
    ("options", "message"), [({"hidden": [60_000] * 2}, "weights"), ({"batch_size": 10**6}, "batch_size")]
)
def test_absurd_sizes_are_refused(cls, options, message):
    with pytest.raises(explore.InputError, match=message):
        cls(Shows(spaces.Box(0, 1, (100_000 if "batch_size" in options else 1,)), []), **options)


def test_a_tiny_tasks_file_is_small(tmp_path):
    agent = DQNSIL(gymnasium.make("explore/DeepSea-v0", size=5), "auto").learn(50)
    agent.save(tmp_path / "agent.pt")
    assert (tmp_path / "agent.pt").stat().st_size < 2e6
    loaded = DQNSIL.load(tmp_path / "agent.pt").bonus
    np.testing.assert_array_equal(loaded.parts[0].parts[0].counts, agent.bonus.parts[0].parts[0].counts)
