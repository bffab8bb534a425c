"""What an agent's file brings back, and what it says when it cannot."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import explore
from explore_agents import DQN, PPO, evaluate, evaluate_policy, load_policy, tabular, train
from explore_agents.ppo.networks import PPOPolicy
from tests.agents.test_resume import newest
from tests.helpers import Chain, Idle, Spy

TINY = {"hidden": [4], "epochs": 1}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "agent.pt"


def layered(start):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(explore.wrap(Chain(start), "count")))


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_sub_env_gets_its_own_bonus_and_statistics_back(kind, file):
    first, second = (kind([lambda: layered(0), lambda: layered(2)]) for _ in range(2))
    PPO(first, **TINY).learn(24).save(file)
    loaded = PPO.load(file, second)
    for name in ("obs_rms", "return_rms"):
        before, after = ([vars(each) for each in env.get_attr(name)] for env in (first, second))
        np.testing.assert_equal(after, before)
        assert before[0]["mean"] != before[1]["mean"]
    assert [intrinsic["steps"] for intrinsic in loaded.checkpoint()["wrappers"]] == [
        intrinsic["steps"] for intrinsic in explore.load_state(file)["wrappers"]
    ]
    second.reset()
    given = second.step([0, 0])[4]["intrinsic_reward"]
    first.reset()
    np.testing.assert_array_equal(given, first.step([0, 0])[4]["intrinsic_reward"])
    assert given[1] < given[0] < 0.1 / np.sqrt(3)
    first.close()
    second.close()


def test_statistics_around_a_vector_env_come_back_and_their_absence_is_named(file):
    def normalised():
        return wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2))

    PPO(first := normalised(), **TINY).learn(16).save(file)
    PPO.load(file, second := normalised())
    np.testing.assert_equal(vars(second.obs_rms), vars(first.obs_rms))
    for misuse in (
        lambda: PPO.load(file).predict([0] * 4),
        lambda: PPO.load(file, gymnasium.make("CartPole-v1")),
    ):
        with pytest.raises(explore.InputError, match="NormalizeObservation, which is now missing"):
            misuse()
    PPO.load(file).save(file)
    PPO.load(file, third := normalised())
    np.testing.assert_equal(vars(third.obs_rms), vars(first.obs_rms))


def test_what_workers_held_is_saved_after_they_have_closed(file):
    agent = PPO(env := AsyncVectorEnv([normalised_chain]), **TINY).learn(30)
    env.close()
    agent.save(file)
    assert explore.load_state(file)["normalizers"]["obs_rms"][0]["count"] == pytest.approx(40, abs=1)


def test_a_policy_brings_its_statistics_to_the_env_that_it_plays(file, monkeypatch):
    agent = PPO(trained_on := normalised_chain(), **TINY).learn(30)
    agent.save(file)
    seen, env, statistics = [], normalised_chain(), trained_on.obs_rms
    expected = (np.arange(3) - statistics.mean) / np.sqrt(statistics.var)
    monkeypatch.setattr(
        PPOPolicy, "act", lambda self, obs, *_, **__: (seen.append(obs.item()) or np.zeros(1, int), None)
    )
    for policy in (agent.get_policy(), load_policy(file)):
        evaluate_policy(policy, env, 1)
    np.testing.assert_allclose(seen, [*expected] * 2, atol=1e-5)
    assert (env.update_running_mean, env.obs_rms.count < 1) == (True, True)
    with pytest.raises(explore.InputError, match="Load it with env="):
        load_policy(file).act(np.zeros(1))
    load_policy(file, env=env).act(env.reset()[0])
    assert seen[-1] == pytest.approx(expected[0])
    with pytest.raises(explore.InputError, match="needs that wrapper"):
        evaluate_policy(policy, Chain())


def test_a_runs_folder_loads_with_its_replay(tmp_path):
    train(env=Chain, agent="dqn", num_envs=1, agent_options={"replay_size": 100}, steps=30, out=tmp_path)
    for path in (tmp_path, tmp_path / "checkpoints/step-000000000030.pt"):
        assert len(DQN.load(path, Chain()).learn(3).replay) == 33


def normalised_chain():
    return wrappers.NormalizeObservation(Chain())


def test_a_run_resumes_and_is_played_with_its_statistics(tmp_path, monkeypatch):
    train(env=normalised_chain, num_envs=1, agent_options=TINY, steps=30, out=tmp_path)
    train(resume=tmp_path, steps=60)
    statistics = newest(tmp_path)["normalizers"]
    assert statistics["obs_rms"][0]["count"] == pytest.approx(60 + 20 + 2, abs=0.01)  # steps and resets
    seen = []
    monkeypatch.setattr(
        PPOPolicy, "act", lambda self, obs, *_, **__: (seen.append(obs.item()) or np.zeros(1, int), None)
    )
    evaluate(tmp_path, 1)
    visits = np.repeat(np.arange(4), [22, 20, 20, 20])
    np.testing.assert_allclose(seen, (np.arange(3) - visits.mean()) / visits.std(), atol=1e-3)


def test_an_agent_does_not_learn_on_without_its_wrappers_bonus_unless_told_to(file):
    PPO(explore.wrap(Idle(), "count"), **TINY).learn(8).save(file)
    agent = PPO.load(file, Idle())
    assert agent.predict(0) in (0, 1)
    with pytest.raises(explore.InputError, match="wrapped with a bonus"):
        agent.learn(8)
    assert PPO.load(file, Idle(), bonus=None).learn(8).steps == 16


def test_a_wrapper_that_was_not_saved_is_named(file):
    PPO(Idle(), **TINY).save(file)
    with pytest.warns(UserWarning, match="starts afresh"):
        PPO.load(file, explore.wrap(Idle(), "count"))


def test_a_colon_is_code_only_where_it_would_be_imported(file):
    def arm():
        return Idle(spaces.Dict({"arm:joints": spaces.Discrete(3)}))

    PPO(arm(), "count", bonus_options={"keys": "arm:joints"}, **TINY).learn(8).save(file)
    assert PPO.load(file, arm()).intrinsic.steps == 8
    PPO(Idle(), "count + e3b", bonus_options={"count": {"key": "numpy:sum"}}, **TINY).save(file)
    with pytest.raises(explore.InputError, match="named code of yours"):
        PPO.load(file, Idle())


def test_a_subclass_loads_its_parents_file_and_no_other_agents(file):
    class Mine(PPO):
        stateful, tally = ("tally",), 7

    PPO(Idle(), **TINY).learn(8).save(file)
    mine = Mine.load(file, Idle())
    assert (type(mine), mine.steps, mine.tally) == (Mine, 8, 7)
    with pytest.raises(explore.InputError, match="holds PPO, not DQN"):
        DQN.load(file)
    tabular.Recency(Idle()).save(file)
    with pytest.raises(explore.InputError, match="holds Recency, not Frequency"):
        tabular.Frequency.load(file)


@pytest.mark.parametrize(
    ("agent", "options", "gamma"),
    [
        (PPO, {"gamma": 0.5, "bonus_gamma": 0.9}, 0.9),
        (PPO, {"bonus_gamma": 1}, 0.999),
        (PPO, {"bonus_gamma": 0.9, "normalize_gamma": 0.3}, 0.3),
        (DQN, {"gamma": 0.5}, 0.5),
    ],
)
def test_the_normaliser_discounts_as_the_agent_discounts_its_bonus(agent, options, gamma):
    assert agent(Idle(), "count", normalize=True, **options).intrinsic.scale.gamma == gamma


@pytest.mark.parametrize("agent", [DQN, tabular.QLearning])
def test_update_every_sets_when_the_bonus_learns_and_is_saved(agent, file):
    agent(Chain(), Spy, update_every=5).learn(12).save(file)
    assert agent.load(file, Chain(), bonus=Spy).learn(12).bonus.updated_at == [5, 10, 15, 20]
