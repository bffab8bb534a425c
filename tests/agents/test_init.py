"""A run that starts from another's policy, one with a callback, and one on a batched env."""

import gymnasium
import numpy as np
import pytest
import torch

from explore import InputError
from explore_agents import DQN, DQNSIL, PPO, evaluate, train
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.sweep_plan import add_to_manifest, load_sweep
from tests.helpers import Chain, read_curves

POLE = {"env": "CartPole-v1", "num_envs": 2, "steps": 64}
OFF_POLICY = {"replay_size": 100, "learning_starts": 8, "batch_size": 4, "train_every": 4}


@pytest.mark.parametrize(
    ("cls", "name", "options"),
    [(PPO, "ppo", {"recurrent": True}), (DQN, "dqn", OFF_POLICY), (DQNSIL, "dqn-sil", OFF_POLICY)],
)
def test_the_policy_is_taken_over_and_nothing_else(cls, name, options, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train(
        POLE, agent=name, bonus="rnd", agent_options=options | {"hidden": [8], "extrinsic_coef": 0}, out=first
    )
    train(init=first, bonus="auto", seed=1, steps=2, num_envs=2, out=second)
    before, after = cls.load(first), cls.load(second / "checkpoints/step-000000000000.pt")
    obs = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    memory = torch.zeros(9, 8) if cls is PPO else None
    outputs = [getattr(agent.get_policy(), "outputs")(obs, memory)[0] for agent in (before, after)]  # noqa: B009
    assert torch.equal(*outputs)
    assert (after.steps, after.settings.extrinsic_coef, after.intrinsic.steps) == (0, 1, 0)
    if cls is PPO:
        assert before.model.critic.weight.any()
        assert not after.model.critic.weight.any()
        assert torch.equal(after.explorer.model.actor.weight, before.model.actor.weight)
    first.rename(tmp_path / "gone")
    assert train(resume=second, steps=4)["steps"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Acrobot-v1"}, "observes Box"),
        ({"agent": "dqn"}, "holds PPO, not DQN"),
        ({"agent_options": {"normalize_observations": False}}, "normalize_observations=True"),
        ({"init": "nowhere"}, "no run at nowhere"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_before_there_is_a_folder(changes, message, tmp_path):
    train(POLE, steps=2, out=tmp_path / "first")
    with pytest.raises(InputError, match=message):
        train({"init": tmp_path / "first"} | changes, out=tmp_path / "second")
    assert not (tmp_path / "second").exists()


def test_a_sweep_starts_each_seed_from_its_own_run_or_all_from_one(tmp_path):
    for seed in (0, 1):
        train(POLE, seed=seed, out=tmp_path / f"seed-{seed}")

    def planned(init, seeds=2):
        return load_sweep({"envs": "CartPole-v1", "init": str(tmp_path / init), "seeds": seeds}, {})[1]

    train(planned("seed-{seed}")[1].config.model_dump(), steps=2, out=tmp_path / "tuned")
    assert RunFolder(tmp_path / "tuned").read_config().init == str(tmp_path / "seed-1")
    with pytest.raises(InputError, match="seed-2"):
        planned("seed-{seed}", 3)
    [run, _] = add_to_manifest(tmp_path / "sweep", planned("seed-0"))
    train(run.config.model_dump(), steps=2, out=tmp_path / "sweep" / run.folder)
    train(resume=tmp_path / "seed-0", steps=128)
    with pytest.raises(InputError, match="before the policy of init changed"):
        add_to_manifest(tmp_path / "sweep", planned("seed-0"))


def test_the_callback_gets_each_point_and_can_stop_the_run(tmp_path):
    calls = []

    def callback(step, metrics):
        calls.append((step, metrics))
        return step >= 192

    options = {"steps": 1000, "eval_every": 128, "eval_episodes": 1, "agent_options": {"rollout_steps": 32}}
    summary = train(POLE | options, out=tmp_path, callback=callback)
    assert (summary["steps"], summary["finished"]) == (192, False)
    for tag in ("loss/policy", "eval/return"):
        given = [(step, pytest.approx(metrics[tag])) for step, metrics in calls if tag in metrics]
        assert given == read_curves(tmp_path)[tag] != []


def sized(num_envs, seed):
    SEEDS.append(seed)
    return gymnasium.vector.SyncVectorEnv([Chain] * num_envs)


def fixed():
    return gymnasium.vector.SyncVectorEnv([Chain] * 3)


SEEDS = []


@pytest.mark.parametrize(
    ("env", "size"),
    [
        ({"env": sized, "num_envs": 5}, 5),
        ({"env": fixed}, 3),
        ({"env": "gymnasium:make_vec", "env_options": {"id": "CartPole-v1", "max_episode_steps": 3}}, 16),
    ],
)
def test_a_batched_env_trains_resumes_and_is_evaluated(env, size, tmp_path):
    train(env, bonus="count", steps=64, out=tmp_path)
    assert train(resume=tmp_path, steps=128)["episode_return"] == 3
    assert RunFolder(tmp_path).read_config().num_envs == size
    assert evaluate(tmp_path, 4)["returns"] == [3] * 4


def test_a_batched_env_gets_the_runs_seed_and_must_have_its_size(tmp_path):
    for index, seed in enumerate((0, 0, 1)):
        train(env=sized, seed=seed, steps=1, out=tmp_path / str(index))
    assert SEEDS[-3] == SEEDS[-2] != SEEDS[-1]
    with pytest.raises(InputError, match="makes 3 envs, and num_envs is 4"):
        train(env=fixed, num_envs=4, out=tmp_path / "other")
