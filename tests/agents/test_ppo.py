import copy
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
import explore_envs
from explore_agents import PPO
from explore_agents.core.environments import make_vector_env
from explore_agents.ppo.actor import acting_function
from explore_agents.ppo.networks import EXTRINSIC, INTRINSIC
from explore_agents.ppo.offset import RewardOffset
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES, Chain, Constant, Idle


def advantages_of(agent):
    values = agent.actor.values(agent.rollout, agent.exploring)
    return agent.advantages(agent.bonus_rewards(), values)


def vector(make, count=4, mode=AutoresetMode.SAME_STEP):
    return SyncVectorEnv([make] * count, autoreset_mode=mode)


class PaysOnce(explore.Bonus):
    def reward(self, batch):
        return (batch.time == 6) & (batch.env == 1)


def rollout_advantages(env, bonus, **options):
    agent = PPO(env, bonus, rollout_steps=10, **options)
    agent.collect(until=10**6)
    return advantages_of(agent)


def test_a_bonus_of_one_raises_earlier_advantages_by_beta_gamma_lambda_to_the_k():
    options = {"gamma": 0.5, "bonus_gamma": 0.9, "gae_lambda": 0.8}
    make = functools.partial(Idle, length=99, reward=1.0)
    with_bonus = rollout_advantages(vector(make, 3), PaysOnce, beta=0.3, **options).sum(-1)
    expected = np.zeros((10, 3))
    expected[:7, 1] = 0.3 * (0.9 * 0.8) ** np.arange(6, -1, -1)
    np.testing.assert_allclose(
        with_bonus - rollout_advantages(vector(make, 3), None, **options).sum(-1), expected, atol=1e-6
    )


@pytest.mark.parametrize(("episodic", "reached"), [(True, [4, 5, 6]), (False, [0, 1, 2, 4, 5, 6])])
def test_a_non_episodic_bonus_return_crosses_episode_ends_and_filler_steps(episodic, reached):
    # The first env's episodes are shorter, so that rewards are not centred. The second's step 3 is a filler.
    env = SyncVectorEnv([functools.partial(Chain, start=1), Chain], autoreset_mode=AutoresetMode.NEXT_STEP)
    advantages = rollout_advantages(
        env, PaysOnce, beta=1, bonus_gamma=0.5, gae_lambda=1, episodic_bonus=episodic
    )
    assert np.flatnonzero(advantages[:, 1, INTRINSIC]).tolist() == reached
    assert advantages[reached[0], 1, INTRINSIC] == 0.5 ** (len(reached) - 1)
    assert advantages[2, 1, EXTRINSIC] == 1  # the task's return always stops


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("truncate", [False, True])
def test_a_time_limit_bootstraps_from_the_true_last_state(mode, truncate):
    agent = PPO(vector(functools.partial(Chain, truncate=truncate), 2, mode), Constant, beta=2, gae_lambda=0)
    torch.nn.init.normal_(agent.model.critic.weight, generator=torch.Generator().manual_seed(0))
    values = agent.model(agent.features(np.arange(4)[:, None]))[1].detach().numpy()
    agent.collect(until=10)
    reward = int(truncate)  # centred to 0 where every episode terminates alike
    expected = np.array([reward, 2]) + 0.99 * values[3] * truncate - values[2]
    np.testing.assert_allclose(advantages_of(agent)[2, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [(name, "discrete") for name in OBSERVATION_SPACES] + [("vector", name) for name in ACTION_SPACES],
)
def test_trains_predicts_and_reloads_on_every_space(observations, actions, tmp_path):
    env = Idle(*copy.deepcopy([OBSERVATION_SPACES[observations], ACTION_SPACES[actions]]))
    agent = PPO(env, "count", rollout_steps=8)
    before = agent.model.actor.weight.clone()
    agent.learn(17).save(tmp_path / "agent.pt")  # the last rollout is a batch of one
    assert agent.steps == 17
    assert not torch.equal(agent.model.actor.weight, before)
    obs = env.observation_space.sample()
    assert env.action_space.contains(agent.predict(obs, deterministic=False))
    np.testing.assert_array_equal(PPO.load(tmp_path / "agent.pt").predict(obs), agent.predict(obs))


@pytest.mark.parametrize("space", ["vector", "dict", "stack"])
def test_acting_gives_the_outputs_that_training_sees(space):
    agent = PPO(Idle(OBSERVATION_SPACES[space]), rollout_steps=8).learn(16)
    inputs = agent.features(agent.collector.obs)
    np.testing.assert_allclose(
        acting_function(agent.model)(inputs)[:, :2], agent.model(inputs)[0].detach(), atol=1e-6
    )


def test_forward_hooks_fire_while_acting():
    agent, rows = PPO(Idle(), rollout_steps=8), []
    agent.model.actor.register_forward_hook(lambda layer, inputs, output: rows.append(len(output)))
    agent.collect(until=3)
    assert rows == [1, 1, 1]


def test_the_env_is_stepped_outside_the_agents_autocast_and_no_grad(monkeypatch):
    class Watches(Idle):
        def step(self, action):
            modes.add((torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()))
            return super().step(action)

    modes = set()
    monkeypatch.setattr("explore.networks.layers.has_bf16", lambda device: True)
    PPO(Watches(), precision="bf16", device="cpu").collect(until=2)
    assert modes == {(False, True)}


def test_the_nature_network_is_that_of_the_paper():
    agent = PPO(Idle(OBSERVATION_SPACES["stack"]), network="nature")
    shapes = [weight.shape for weight in agent.model.body.parameters() if weight.ndim > 1]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)]


def test_dict_and_tuple_actions_are_refused_by_name():
    with pytest.raises(explore.InputError, match="cannot act in Tuple"):
        PPO(Idle(action_space=spaces.Tuple([spaces.Discrete(2)])))


@pytest.mark.parametrize("seed", [0, 1])
def test_count_solves_a_deep_sea_that_plain_ppo_does_not(seed):
    def score(bonus):
        env = make_vector_env("explore/DeepSea-v0", 16, {"size": 14})
        return (
            PPO(env, bonus, seed=seed).learn(60_000, lambda agent: agent.episode_return > 0.9).episode_return
        )

    assert score("count") > 0.9
    assert score(None) < 0.1


def test_learns_to_balance_a_pole():
    assert PPO(gymnasium.make_vec("CartPole-v1", 8)).learn(25_000).episode_return > 120


def test_large_frames_are_scored_in_parts_and_train_the_same_weights(monkeypatch):
    calls, observe = [], explore.RND.observe
    monkeypatch.setattr(
        explore.RND, "observe", lambda bonus, steps: calls.append(len(steps.action)) or observe(bonus, steps)
    )

    def train():
        env = Idle(spaces.Box(0, 255, (200, 200, 3), np.uint8))
        return PPO(env, "rnd", rollout_steps=16, bonus_options={"side": 8}).learn(32).model.critic.weight

    weights = train()
    monkeypatch.setattr("explore_agents.ppo.rollout._ATARI_STACK", 10**9)
    all_weights = train()
    assert calls == [3, 3, 3, 3, 3, 1] * 2 + [16] * 2
    torch.testing.assert_close(weights, all_weights)


@pytest.mark.parametrize(("reading", "expected"), [(3, (0.999, False, 0.001)), (2, (0.99, True, 0.01))])
def test_atari_has_its_own_defaults_since_format_3(reading, expected):
    env = explore_envs.make_atari("ALE/Freeway-v5", 1)
    agent = PPO(env, "count", reading=reading)
    assert (agent.settings.gamma, agent.settings.episodic_bonus, agent.settings.entropy_weight) == expected
    assert isinstance(agent.bonus, explore.PerReward) == (reading == 3)
    assert isinstance(PPO(env, "rnd", reading=reading).bonus, explore.RND)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("second", "reading", "reward"),
    [({}, 7, 0), ({}, 6, 1), ({"start": 1}, 7, 1), ({"start": -1}, 7, 1), ({"truncate": True}, 7, 1)],
)
def test_rewards_are_centred_only_where_episodes_terminate_alike(second, reading, reward, mode):
    env = SyncVectorEnv([Chain, functools.partial(Chain, **second)], autoreset_mode=mode)
    advantages = rollout_advantages(env, None, gae_lambda=0, reading=reading)
    assert advantages[:3, 0, EXTRINSIC].tolist() == [reward] * 3


def test_the_offset_of_rewards_is_saved_and_ends_with_an_episode_of_another_length(tmp_path):
    PPO(vector(Chain), rollout_steps=10).learn(40).save(tmp_path / "agent.pt")
    for start, reward in [(0, 4), (1, 5)]:
        agent = PPO.load(tmp_path / "agent.pt", vector(functools.partial(Chain, start=start)))
        agent.collect(until=80)
        assert agent.reward_offset.centred(np.array([5.0]), np.array([True])) == [reward]


@pytest.mark.parametrize(
    ("rewards", "offset"), [([-9, 2, 3, 4, 50], 2), ([9, -2, -3, -4, -50], -2), ([-9, -1, 3, 4, 50], 0)]
)
def test_the_offset_is_the_least_that_puts_zero_between_the_quartiles(rewards, offset):
    centring, ended = RewardOffset(1, is_used=True), np.ones(1, bool)
    centring.add(ended, ended, ended)
    rewards = np.array([*rewards, 1000.0])
    np.testing.assert_array_equal(centring.centred(rewards, np.arange(6) < 5), rewards - offset)
