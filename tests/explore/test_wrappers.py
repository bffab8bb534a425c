import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import SyncVectorEnv

import explore
from tests.helpers import TWO, Chain, Constant, Idle, Spy, read_curves


def chains(count):
    return SyncVectorEnv([Chain] * count, autoreset_mode="SameStep")


def play(env, steps):
    """The bonus of each step of a vector env."""
    env.reset(seed=0)
    return np.array([env.step(np.zeros(env.num_envs, int))[4]["intrinsic_reward"] for _ in range(steps)])


def test_the_reward_is_the_sum_of_its_two_parts():
    env = explore.wrap(Chain(), "count", beta=0.25)
    env.reset()
    assert env.step(0)[1:] == (1.25, False, False, {"extrinsic_reward": 1.0, "intrinsic_reward": 0.25})


def test_sub_envs_share_one_bonus_which_may_be_the_users_own_object():
    bonus = explore.Count(Chain().observation_space, TWO)
    env = explore.wrap(chains(4), bonus)
    np.testing.assert_allclose(play(env, 1)[0], 0.1 / np.sqrt([1, 2, 3, 4]), rtol=1e-6)
    assert env.bonus is bonus


@pytest.mark.parametrize("envs", [1, 3, 4])
def test_updates_follow_the_number_of_transitions(envs):
    env = explore.wrap(chains(envs), Spy, update_every=12)
    play(env, 36 // envs)
    assert env.bonus.updated_at == [12, 24, 36]


def test_prediction_errors_are_normalised_and_counts_are_not_unless_asked():
    def given(name, **settings):
        return play(explore.wrap(chains(1), name, beta=1, **settings), 50)

    for name, default in (("rnd", True), ("count", False)):
        np.testing.assert_array_equal(given(name), given(name, normalize=default))
        assert not np.allclose(given(name), given(name, normalize=not default))


def test_state_holds_the_normaliser_too():
    first, second = (explore.wrap(chains(2), "rnd", update_every=8) for _ in range(2))
    play(first, 9)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(play(first, 9), play(second, 9))


def test_state_holds_the_settings_unless_they_are_given_again():
    fading = explore.LinearSchedule(1, 0, 8)
    first = explore.wrap(chains(1), Constant, beta=fading, extrinsic_coef=2, update_every=5, normalize=True)
    second, third = (
        explore.wrap(chains(1), Constant),
        explore.wrap(chains(1), Constant, beta=3, normalize=False),
    )
    play(first, 3)
    for env in (second, third):
        env.load_state_dict(first.state_dict())
    assert (second.extrinsic_coef, second.intrinsic.update_every) == (2, 5)
    np.testing.assert_array_equal(play(second, 3), play(first, 3))
    assert play(third, 1).tolist() == [[3]]


def test_a_state_that_cannot_come_back_is_refused():
    env = explore.wrap(Chain(), "count")
    with pytest.raises(explore.InputError, match="Pass it again as beta="):
        env.load_state_dict(explore.wrap(Chain(), "count", beta=lambda _: 1).state_dict())
    with pytest.raises(explore.InputError, match="state_dict"):
        env.load_state_dict(env.bonus.state_dict())


def test_state_holds_the_places_visited(tmp_path):
    first, second = (
        explore.wrap(gymnasium.make("MountainCar-v0"), Constant, log_dir=tmp_path) for _ in range(2)
    )
    first.reset(seed=0)
    for _ in range(40):
        first.step(2)
    second.load_state_dict(first.state_dict())
    assert second.state_dict()["coverage"]["visits"]["__numpy__"].sum() == 40


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("bonus", ["simhash", "rnd"])
def test_a_copy_goes_on_alone_and_leaves_the_curves_alone(bonus, clone, tmp_path):
    env = explore.wrap(SyncVectorEnv([MountainCarEnv] * 50), bonus, update_every=1100, log_dir=tmp_path)
    play(env, 20)
    twin = clone(env)
    np.testing.assert_array_equal(play(twin, 4), play(env, 4))
    with warnings.catch_warnings(action="ignore"):
        twin.close()
    assert [step for step, _ in read_curves(tmp_path)["bonus/raw"]] == [1000]
    assert (tmp_path / "run-2").exists() == (clone is not copy.deepcopy)


def test_curves_are_written_as_it_goes_and_on_closing(tmp_path):
    env = explore.wrap(
        SyncVectorEnv([lambda: Idle(spaces.Discrete(1), length=9999)] * 4), "count", log_dir=tmp_path
    )
    play(env, 300)
    assert read_curves(tmp_path)["pseudo_count/mean"] == [(1000, 499.5)]
    env.close()
    curves = read_curves(tmp_path)
    assert curves["pseudo_count/mean"] == [(1000, 499.5), (1200, 1099.5)]
    assert curves["bonus/raw"][0][1] == pytest.approx(np.mean(np.arange(1, 1001) ** -0.5))
    assert curves["bonus/scaled"][0][1] == pytest.approx(curves["bonus/raw"][0][1] / 10)
    assert (curves["pseudo_count/no_gain"][0][1], curves["coverage/keys"][0][1]) == (0, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gymnasium_can_check_and_rebuild_a_wrapped_env():
    env = explore.wrap(gymnasium.make("CartPole-v1"), "simhash", beta=0.5, bits=16)
    check_env(env, skip_render_check=True)
    rebuilt = gymnasium.make(env.spec)
    assert (rebuilt.intrinsic.beta, rebuilt.bonus.counter.table.size) == (0.5, 0)
    assert "simhash" in env.spec.to_json()
    assert not gymnasium.spec("CartPole-v1").nondeterministic


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: explore.wrap(Chain(), "count", bta=1), "option 'bta'. Did you mean 'beta'"),
        (lambda: explore.wrap(Chain(), "count", beta=float("nan")), "beta must be"),
        (lambda: explore.wrap(Chain(), explore.Count(TWO, TWO)), "built for observations in Discrete"),
        (lambda: explore.wrap(Chain(), Constant(Chain().observation_space, TWO), seed=1), "already built"),
        (lambda: explore.wrap(explore.wrap(Chain(), "count"), "rnd"), "already has a bonus"),
        (lambda: explore.wrap("CartPole-v1", "rnd"), "takes a gymnasium Env"),
        (lambda: explore.wrap(Chain(), "rnd").step(0), "reset"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises(explore.InputError, match=message):
        attempt()
