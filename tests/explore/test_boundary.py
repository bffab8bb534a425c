"""Envs that do not say how they reset, withhold a last state, or give what cannot be read."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import explore
from explore_agents import PPO
from tests.helpers import Chain, Constant, Idle, Spy

EPISODE = [(0, 1, True), (1, 2, False), (2, 3, False)]


class Simulator(gymnasium.Env):
    """Two chains of tensors that reset in the same step and keep their last state to themselves."""

    num_envs = 2
    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, mode=None):
        self.metadata = {"autoreset_mode": mode} if mode else {}

    def reset(self, *, seed=None, options=None):
        self.place = torch.zeros(2, 1)
        return self.place, {}

    def step(self, actions):
        done = self.place[:, 0] == 2
        self.place = (self.place + 1) % 3
        return self.place, torch.ones_like(actions, dtype=torch.bfloat16), done, False, None


def play(env, steps, action):
    env.reset()
    return [env.step(action)[1] for _ in range(steps)]


def test_a_withheld_last_state_is_neither_given_nor_counted():
    env = explore.wrap(gymnasium.Wrapper(Simulator("same_step")), Spy, beta=1)
    with pytest.warns(UserWarning, match="never sees such last states") as said:
        rewards = torch.stack(play(env, 6, torch.zeros(2)))
    assert (rewards[:, 0].tolist(), rewards.dtype, len(said)) == ([2, 2, 1] * 2, torch.bfloat16, 1)
    assert env.bonus.moves(1) == EPISODE[:2] * 2
    assert isinstance(env.unwrapped, Simulator)


@pytest.mark.filterwarnings("ignore:An episode ended under same-step")
def test_an_agent_learns_from_every_step_of_such_an_env_and_gives_it_tensors():
    agent = PPO(Simulator("SameStep"), "count", rollout_steps=6).learn(12)
    assert (agent.steps, list(agent.collector.scores.recent)) == (12, [3] * 4)


@pytest.mark.filterwarnings("ignore:An episode ended under same-step")
def test_a_real_step_after_an_end_shows_undeclared_same_step_autoreset():
    env = explore.wrap(Simulator(), Spy)
    with pytest.warns(UserWarning, match="same-step autoreset is assumed"):
        play(env, 9, torch.zeros(2))
    assert env.bonus.moves(0)[3:] == EPISODE[:2] * 2


def test_the_mode_that_ale_py_leaves_in_shared_metadata_is_not_believed(monkeypatch):
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.SAME_STEP)
    chains = SyncVectorEnv([Chain])

    class Mine(VectorEnv):
        num_envs, reset, step = 1, chains.reset, chains.step
        single_observation_space, single_action_space = Chain().observation_space, Chain().action_space

    env = explore.wrap(Mine(), Spy)
    with pytest.warns(UserWarning, match="next-step autoreset is assumed"):
        play(env, 8, [0])
    assert env.bonus.moves(0) == EPISODE * 2


class EndsButGoesOn(Chain):
    def step(self, action):
        obs = super().step(action)[0]
        return obs, 0, obs[0] == 1, False, {}


class ResetsOnTheNextStep(Chain):
    def step(self, action):
        return (self.reset()[0], 0, False, False, {}) if self.position[0] == 3 else super().step(action)


@pytest.mark.parametrize(
    ("env", "steps", "moves"),
    [
        (EndsButGoesOn(), 3, [(0, 1, True), (1, 2, True), (2, 3, False)]),
        (ResetsOnTheNextStep(), 7, EPISODE * 2),
    ],
)
def test_a_step_after_the_end_is_real_unless_it_is_a_reset(env, steps, moves):
    env = explore.wrap(env, Spy)
    with pytest.warns(UserWarning, match="without a reset"):
        play(env, steps, 0)
    assert env.bonus.moves(0) == moves


def test_a_single_env_that_knows_the_number_of_its_fellows_is_still_single():
    chain = Chain()
    chain.num_envs = 4
    assert play(explore.wrap(chain, Spy, beta=1), 1, 0) == [2]


def test_gymnasiums_lists_of_infos_keep_their_other_keys():
    env = gymnasium.wrappers.vector.DictInfoToList(SyncVectorEnv([Chain], autoreset_mode="SameStep"))
    env = explore.wrap(env, Spy, beta=0.5)
    play(env, 2, [0])
    [info] = env.step([0])[4]
    assert (info["final_obs"], info["extrinsic_reward"], info["intrinsic_reward"]) == ([3], 1, 0.5)
    assert env.bonus.moves(0) == EPISODE


class Gives(Idle):
    def __init__(self, *result):
        super().__init__(spaces.Box(0, 1, (2, 3)))
        self.result = result

    def step(self, action):
        return self.result


SOUND = np.zeros((2, 3))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Gives(SOUND, 0, False, {}), "old Gym API"),
        (Gives(SOUND, [1, 2], False, False, {}), r"reward has shape \(2,\)"),
        (Gives(SOUND, None, False, False, {}), "reward must be a number"),
        (Gives(SOUND, 0, "no", False, {}), "terminated must be a number"),
        (Gives(SOUND.T, 0, False, False, {}), r"observation has shape \(3, 2\), but \(2, 3\) is needed"),
    ],
)
def test_what_cannot_be_read_is_named(env, message):
    with pytest.raises(explore.InputError, match=message):
        play(explore.wrap(env, Spy), 1, 0)
    with pytest.raises(explore.InputError, match=message):
        PPO(env).learn(1)


def test_a_flag_of_none_is_false():
    assert play(explore.wrap(Gives(SOUND, 1, False, None, {}), Constant, beta=1), 2, 0) == [2, 2]


def test_an_unknown_mode_is_named():
    with pytest.raises(explore.InputError, match="Did you mean 'SameStep'"):
        explore.wrap(Simulator("SameStop"), Spy)
