"""SB3's replay buffers hold the bonus in every sample."""

from contextlib import nullcontext
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import explore
from tests.helpers import Chain, Constant, Idle

SMALL = {"learning_starts": 10**6, "buffer_size": 64, "seed": 0}


class Reach(gymnasium.Wrapper):
    """A chain as a goal env. It gives 10 at the goal and 20 elsewhere."""

    def __init__(self):
        super().__init__(Chain())
        names = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(names, spaces.Box(0, 3, (1,))))

    def reset(self, **keywords):
        return self.seen(self.env.reset(**keywords)[0]), {}

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return self.seen(obs), float(self.compute_reward(obs, 3, {})), *rest

    def seen(self, place):
        return {"observation": place, "achieved_goal": place, "desired_goal": np.array([3])}

    def compute_reward(self, achieved, desired, info):
        return np.where(achieved == desired, 10.0, 20.0)[..., 0]


def hindsight(env=None, **buffer_options):
    her = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": buffer_options}
    return sb3.DQN("MultiInputPolicy", env or Reach(), **her, **SMALL)


class PaysPlace(explore.Bonus):
    """The first number of the state reached, times a factor that a test can change."""

    factor = 1

    def reward(self, batch):
        place = batch.next_obs["observation"] if isinstance(batch.next_obs, dict) else batch.next_obs
        return self.factor * place.reshape(len(batch), -1)[:, 0]


def assert_hindsight_rewards(model, bonus_factor, extrinsic_coef=1):
    sample = model.replay_buffer.sample(100)
    place, goal = (sample.next_observations[key].numpy() for key in ("achieved_goal", "desired_goal"))
    assert set(goal.ravel()) == {1, 2, 3}
    expected = extrinsic_coef * np.where(place == goal, 10, 20) + bonus_factor * place
    np.testing.assert_array_equal(sample.rewards, expected)


@pytest.mark.parametrize("rescore", [False, True])
def test_relabelled_steps_keep_their_bonus_and_the_task_weight(rescore):
    model = hindsight(DummyVecEnv([Reach] * 2))
    layer = explore.sb3.attach(model, PaysPlace, beta=0.5, extrinsic_coef=2, rescore_bonus=rescore)
    model.learn(96)  # round the buffer's end
    layer.bonus.factor = 3
    assert_hindsight_rewards(model, 1.5 if rescore else 0.5, extrinsic_coef=2)


def test_a_relabelled_reward_is_normalised_with_its_bonus():
    env = VecNormalize(DummyVecEnv([Reach]), norm_obs=False, clip_reward=100)
    model = hindsight(env)
    explore.sb3.attach(model, Constant, beta=5)
    model.learn(24)
    rewards = model.replay_buffer.sample(100, env).rewards.numpy()
    np.testing.assert_allclose(np.unique(rewards), env.normalize_reward(np.array([15, 25])))


def test_a_saved_buffer_keeps_its_bonuses(tmp_path):
    model = hindsight()
    explore.sb3.attach(model, PaysPlace, beta=1)
    model.learn(24).save_replay_buffer(tmp_path / "buffer")
    again = hindsight()
    layer = explore.sb3.attach(again, PaysPlace, beta=2, rescore_bonus=True)
    again.load_replay_buffer(tmp_path / "buffer")
    assert_hindsight_rewards(again, 1)
    again.learn(12)
    assert_hindsight_rewards(again, 2)
    assert layer.intrinsic.steps == 12


@pytest.mark.parametrize("vectorised", [False, True])
def test_under_wrap_hindsight_needs_the_infos(vectorised):
    def env():
        return explore.wrap(DummyVecEnv([Reach]) if vectorised else Reach(), PaysPlace, beta=1)

    assert_hindsight_rewards(hindsight(env(), copy_info_dict=True).learn(24), 1)
    with pytest.warns(UserWarning, match="copy_info_dict"):
        hindsight(env()).learn(24).replay_buffer.sample(10)
    assert not explore.wrap(Chain(), Constant).has_wrapper_attr("compute_reward")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {0: 4, 1: 7, 2: 10}),
        ({"n_steps": 2, "gamma": 0.5}, {0: 4 + 7 / 2, 1: 7 + 10 / 2, 2: 10}),
        # This buffer overwrites each episode's last state, whose step keeps what it was given.
        (
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
            {0: 4, 1: 7, 2: 4},
        ),
    ],
)
def test_each_kind_of_buffer_is_scored_afresh(options, expected):
    model = sb3.DQN("MlpPolicy", DummyVecEnv([Chain] * 2), **SMALL, **options)
    layer = explore.sb3.attach(model, PaysPlace, beta=1, rescore_bonus=True)
    model.learn(24)
    layer.bonus.factor = 3
    sample = model.replay_buffer.sample(100)
    assert set(zip(sample.observations[:, 0].tolist(), sample.rewards[:, 0].tolist(), strict=True)) == set(
        expected.items()
    )


class PaysEveryField(explore.Bonus):
    def reward(self, batch):
        columns = [
            np.reshape(each, (len(batch), -1))[:, :5] for each in (batch.obs, batch.action, batch.next_obs)
        ]
        return np.hstack(columns).astype(float).sum(axis=1) + 1e4 * batch.select(batch.steps.reward_count)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (sb3.SAC, Idle(spaces.Box(0, 255, (5, 4, 3), np.uint8), spaces.Box(2, 10, (2,)), reward=1.0)),
        (sb3.DQN, Idle(spaces.Discrete(5), reward=1.0)),
    ],
)
def test_a_stored_step_is_scored_as_the_env_gave_it(algorithm, env):
    model = algorithm("MlpPolicy", env, **SMALL)
    explore.sb3.attach(model, PaysEveryField, beta=1, rescore_bonus=True)
    buffer, rows = model.learn(20).replay_buffer, np.arange(20)
    assert (buffer.bonuses[:8, 0] // 1e4).tolist() == list(range(1, 9))
    np.testing.assert_allclose(buffer.bonuses_at(rows, 0 * rows), buffer.bonuses[:20, 0], rtol=1e-6)


def test_what_cannot_be_scored_afresh_is_named():
    stacked = VecFrameStack(VecNormalize(DummyVecEnv([lambda: Idle(spaces.Box(0, 1, (1,)))])), 2)
    for model, bonus, cause in (
        (sb3.A2C("MlpPolicy", Chain()), "count", "A2C has none"),
        (sb3.DQN("MlpPolicy", Chain(), **SMALL), "e3b", "episode so far"),
        (sb3.DQN("MlpPolicy", stacked, **SMALL), "count", "cannot undo VecFrameStack"),
    ):
        with pytest.raises(explore.InputError, match=cause):
            explore.sb3.attach(model, bonus, rescore_bonus=True)


class IsaacLabAdapter(DummyVecEnv):
    """Unless its config says otherwise, it gives the reset's observation as the last."""

    __module__ = "isaaclab_rl.sb3"

    def step_wait(self):
        obs, rewards, dones, infos = super().step_wait()
        if dones[0] and not getattr(self.cfg, "compute_final_obs", False):
            infos[0]["terminal_observation"] = obs[0]
        return obs, rewards, dones, infos


@pytest.mark.parametrize("config", [{}, {"compute_final_obs": False}, {"compute_final_obs": True}])
def test_isaac_labs_jump_to_a_reset_is_never_scored(config):
    env, computes = IsaacLabAdapter([lambda: Chain(start=1)]), any(config.values())
    env.cfg = SimpleNamespace(**config)
    model = sb3.DQN("MlpPolicy", env, **SMALL)
    explore.sb3.attach(model, PaysPlace, beta=1, rescore_bonus=True)
    with nullcontext() if computes else pytest.warns(UserWarning, match="compute_final_obs=True"):
        model.learn(4)
    expected = [2, 3 * computes] * 2
    assert model.replay_buffer.bonuses[:4, 0].tolist() == expected
    assert model.replay_buffer.bonuses_at(np.arange(4), np.zeros(4, int)).tolist() == expected
