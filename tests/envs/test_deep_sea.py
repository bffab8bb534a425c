import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import explore_envs  # noqa: F401


def play(env, go_right, seed=0):
    """The return of an episode that goes right in the rows where `go_right(row)`."""
    sea, total, done = env.unwrapped, 0.0, False
    obs, _ = env.reset(seed=seed)
    while not done:
        [row], [column] = obs.nonzero()
        obs, reward, done, _, _ = env.step(sea.right_action[row, column] ^ (not go_right(row)))
        total += reward
    assert row == sea.size - 1
    return total


def test_only_going_right_every_time_gives():
    env = gymnasium.make("explore/DeepSea-v0", size=8)
    assert play(env, lambda row: True) == pytest.approx(0.99)
    assert play(env, lambda row: False) == 0
    for slip in range(8):
        assert play(env, lambda row, slip=slip: row != slip) == pytest.approx(-0.01 * 7 / 8)


def test_the_action_map_follows_mapping_seed_and_never_reset():
    def mapping(mapping_seed, seed):
        env = gymnasium.make("explore/DeepSea-v0", mapping_seed=mapping_seed)
        env.reset(seed=seed)
        return env.unwrapped.right_action.tolist()

    assert mapping(0, seed=0) == mapping(0, seed=1) != mapping(1, seed=0)


def test_passes_gymnasiums_checker():
    check_env(gymnasium.make("explore/DeepSea-v0").unwrapped)
