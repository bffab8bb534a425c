"""The bonus sees true transitions, each once, however the env resets."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import explore
from tests.helpers import Chain, Constant, Spy

VECTORISERS = {
    "sync": SyncVectorEnv,
    "sync, reusing its buffer": functools.partial(SyncVectorEnv, copy=False),
    "async": AsyncVectorEnv,
    "async, no shared memory": functools.partial(AsyncVectorEnv, shared_memory=False),
}
STARTS = (0, 1, 2)


def episode(start):
    return [(state, state + 1, state == start) for state in range(start, 3)]


def chains(vectoriser, mode):
    makers = [functools.partial(Chain, start, truncate=start == 1) for start in STARTS]
    return explore.wrap(VECTORISERS[vectoriser](makers, autoreset_mode=mode), Spy, beta=0.5)


def run(env, mode, steps):
    for _ in range(steps):
        _, reward, terminated, truncated, info = env.step(np.zeros(env.num_envs, int))
        # Every real step gives 1 and earns 0.5; a filler step has neither.
        assert info["intrinsic_reward"].tolist() == (info["extrinsic_reward"] / 2).tolist()
        assert reward.tolist() == (info["extrinsic_reward"] + info["intrinsic_reward"]).tolist()
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vectoriser", VECTORISERS)
def test_episodes_of_different_lengths(vectoriser, mode):
    env = chains(vectoriser, mode)
    env.reset(seed=0)
    run(env, mode, 12)
    for index, start in enumerate(STARTS):
        episodes = 12 // (3 - start + (mode is AutoresetMode.NEXT_STEP))
        assert env.bonus.moves(index) == episode(start) * episodes
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vectoriser", VECTORISERS)
def test_a_partial_reset_in_mid_episode_and_just_after_an_end(vectoriser, mode):
    env = chains(vectoriser, mode)
    env.reset(seed=0)
    run(env, mode, 2)  # env 0 is at state 2, and env 1 has just ended
    options = {"reset_mask": np.array([True, True, False])}
    env.reset(options=options)
    run(env, mode, 4)
    assert env.bonus.moves(0)[:5] == episode(0)[:2] + episode(0)
    assert env.bonus.moves(1)[:4] == episode(1) * 2
    assert set(env.bonus.moves(2)) == set(episode(2))
    assert "reset_mask" in options
    env.close()


@pytest.mark.parametrize("autoreset", [False, True])
def test_a_single_env_that_reuses_its_array(autoreset):
    chain = Chain(reuse_array=True)
    env = explore.wrap(gymnasium.wrappers.Autoreset(chain) if autoreset else chain, Spy)
    env.reset()
    while len(env.bonus.seen) < 6:
        if env.step(0)[2] and not autoreset:
            env.reset()
    assert env.bonus.moves(0) == episode(0) * 2


class KeepsRows(Constant):
    def visit(self, batch):
        self.rows = {"obs": batch.obs.copy(), "next_obs": batch.next_obs.copy(), "first": batch.first}
        return self.reward(batch)


def test_an_env_that_ignores_the_reset_mask():
    env = explore.wrap(gymnasium.make_vec("CartPole-v1", 2), KeepsRows)
    env.reset(seed=0)
    env.step(np.array([0, 0]))
    obs, _ = env.reset(options={"reset_mask": np.array([True, False])})
    before = obs.copy()
    env.step(np.array([0, 0]))
    assert env.bonus.rows["first"].tolist() == [True, True]
    np.testing.assert_array_equal(env.bonus.rows["obs"], before)


def test_atari_gives_the_same_transitions_in_both_of_its_modes():
    modes = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
    # Both are built first, because the second overwrites the mode that the first declares.
    games = [
        AtariVectorEnv("freeway", 2, max_num_frames_per_episode=20, noop_max=0, autoreset_mode=m)
        for m in modes
    ]
    histories = []
    for game, steps in zip(games, (12, 10), strict=True):
        env, history = explore.wrap(game, KeepsRows), []
        env.reset(seed=0)
        for _ in range(steps):
            if env.step(np.array([1, 0]))[4]["intrinsic_reward"].any():
                history.append(env.bonus.rows)
        assert [rows["first"][0] for rows in history] == [True, False, False, False, False] * 2
        for rows in history:  # a true successor continues the stack of frames
            np.testing.assert_array_equal(rows["obs"][:, 1:], rows["next_obs"][:, :-1])
        histories.append([rows["next_obs"] for rows in history])
    np.testing.assert_array_equal(*histories)


def test_a_bad_action_is_refused_before_it_can_hang_the_emulator():
    env = explore.wrap(AtariVectorEnv("freeway", 2), Constant)
    env.reset(seed=0)
    with pytest.raises(explore.InputError, match=r"outside Discrete\(3\) in row \[1\]"):
        env.step(np.array([0, 3]))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_atari_settings_that_break_the_declared_mode_are_refused(mode):
    with pytest.raises(explore.InputError, match="batch_size"):
        explore.wrap(AtariVectorEnv("freeway", 2, batch_size=1), Constant)
    env = explore.wrap(AtariVectorEnv("breakout", 1, life_loss_info=True, autoreset_mode=mode), Constant)
    env.reset(seed=0)
    with pytest.raises(explore.InputError, match="life_loss_info"):
        [env.step(np.array([1])) for _ in range(200)]


class Noisy(gymnasium.Env):
    """A simulator that observes every env afresh at any reset."""

    num_envs, single_observation_space, single_action_space = 3, Box(0, 1, (2,)), Discrete(2)

    def __init__(self):
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, env_ids=None, *, seed=None, options=None):
        self.given, self.obs = (options or {}).get("env_idx", env_ids), torch.rand(3, 2)
        return self.obs, {}

    def step(self, actions):
        return torch.rand(3, 2), torch.zeros(3), *torch.zeros(2, 3, dtype=torch.bool), {}


@pytest.mark.parametrize("by_option", [False, True])
@pytest.mark.parametrize(
    ("ids", "reset"), [(torch.tensor([2, 0]), [0, 2]), ([1], [1]), ([], []), (slice(None), [0, 1, 2])]
)
def test_a_reset_by_ids_ends_only_those_episodes(ids, reset, by_option):
    env = explore.wrap(simulator := Noisy(), KeepsRows)
    env.reset()
    env.step([0] * 3)
    obs, _ = env.reset(options={"env_idx": ids}) if by_option else env.reset(ids)
    env.step([0] * 3)
    assert simulator.given is ids
    assert np.flatnonzero(env.bonus.rows["first"]).tolist() == reset
    np.testing.assert_array_equal(env.bonus.rows["obs"], obs)


def test_a_trainers_adapter_is_told_to_go_outside():
    base = type("VecEnv", (Noisy,), {"__module__": "rsl_rl.env.vec_env"})
    with pytest.raises(explore.InputError, match=r"RslRlVecEnvWrapper\(wrap\(env"):
        explore.wrap(type("RslRlVecEnvWrapper", (base,), {})(), Constant)
    env = explore.wrap(type("Other", (Noisy,), {"step": lambda *given: Noisy.step(*given)[:4]})(), Constant)
    env.reset()
    with pytest.raises(explore.InputError, match="wrap the env beneath it"):
        env.step([0] * 3)
