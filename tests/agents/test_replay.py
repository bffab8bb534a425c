"""The parts that the off-policy agents share."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
import explore_envs
from explore.spaces import Codec, Features
from explore_agents.maths import lambda_returns, n_step
from explore_agents.replay.buffer import ReplayBuffer
from explore_agents.replay.formats import ShrunkFormat, WholeFormat
from explore_agents.replay.priorities import Priorities
from tests.helpers import OBSERVATION_SPACES, visits

CPU = torch.device("cpu")


def test_lambda_returns_run_from_one_step_to_n_step():
    random = np.random.default_rng(0)
    rewards, values = random.normal(size=(2, 5, 3))
    mask, terminated = np.arange(5)[:, None] < [5, 3, 1], np.array([False, True, False])
    last = mask.sum(axis=0) - 1
    discounts = np.where((np.arange(5)[:, None] == last) & terminated, 0, 0.9)
    np.testing.assert_allclose(
        lambda_returns(rewards, discounts, values, 0 * mask), rewards + discounts * values
    )
    total, weight = n_step(rewards, mask, terminated, 0.9)
    np.testing.assert_allclose(
        lambda_returns(rewards, discounts, values, np.roll(mask, -1, axis=0))[0],
        total + weight * values[last, range(3)],
    )


@pytest.mark.parametrize("size", [1, 5, 8])
def test_slots_are_drawn_in_proportion_and_come_back_from_a_save(size):
    wanted, priorities, loaded = (
        np.array([3.0, 0, 1, 4, 0, 2, 0, 0])[:size],
        Priorities(size),
        Priorities(size),
    )
    priorities[np.arange(size)] = 100
    priorities[np.arange(size)] = wanted
    loaded.load_state_dict(priorities.state_dict())
    shares = np.bincount(loaded.draw(20_000, np.random.default_rng(0)), minlength=size) / 20_000
    np.testing.assert_allclose(shares, wanted / wanted.sum(), rtol=0.06)


def test_sequences_stay_within_an_envs_episode_in_both_directions():
    replay = ReplayBuffer([torch.zeros(2, 1)], 8, {"done": bool}, CPU)
    for time in range(5):  # env 0 has the even steps, and its episode ends at step 4
        replay.add(np.ones(2, bool), done=np.array([time == 2, False]))
    batch = replay.sequences(np.array([2, 3]), 4)
    assert replay.numbers(batch.slots).T.tolist() == [[2, 4, 4, 4], [3, 5, 7, 9]]
    assert batch.mask.sum(axis=0).tolist() == [2, 4]
    # Steps 0 and 1 have been overwritten.
    assert replay.earlier(np.array([8, 9, 9]), np.array([3, 2, 9])).tolist() == [6, 5, 3]


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        *((OBSERVATION_SPACES[name], None) for name in ("dict", "tuple", "codes", "small grey")),
        (spaces.Box(0, 255, (2, 20, 30, 3), np.uint8), None),
        (spaces.Box(0, 255, (20, 30, 6), np.uint8), "HW(SC)"),
        (spaces.Box(-1, 1, (3, 20, 30)), None),
    ],
)
def test_what_needs_no_shrinking_comes_back_as_it_was(space, layout):
    codec, whole = Codec(space, layout=layout), Codec(space, layout="vector")
    space.seed(0)
    obs = whole.as_batch(space.sample(), "obs")[0]
    features = Features(codec, CPU, side=42)
    for kept in (ShrunkFormat(features, whole, 42, 1), WholeFormat(features, whole)):
        stacks = kept.to_stacks(obs)
        for back, given in zip(whole.split(kept.observations(stacks)), whole.split(obs), strict=True):
            np.testing.assert_allclose(back, given, atol=1 / 255)
        assert all(map(torch.equal, kept.packed(stacks), features.pack(obs)))


@pytest.mark.parametrize("name", ["cts", "simhash"])
def test_shrunk_atari_frames_earn_the_same_bonus(name):
    env = explore_envs.AtariGame("ALE/Freeway-v5")
    env.reset()
    obs = np.stack([env.step(1)[0] for _ in range(6)])
    codec = Codec(env.observation_space)
    kept = ShrunkFormat(Features(codec, CPU, side=42), codec, 42, stride=2)
    [stack] = kept.to_stacks(obs)
    assert stack.shape == (6, 2, 1, 42, 42)
    assert torch.equal(stack[3, 1], stack[5, 0])
    rewards = [
        explore.make_bonus(name, env.observation_space, env.action_space).observe(
            visits(each[[0, 1, 5, 1, 0]])
        )
        for each in (obs, kept.observations([stack]))
    ]
    np.testing.assert_array_equal(*rewards)
