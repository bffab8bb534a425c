import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import explore
from explore.core.state import pack_state
from tests.helpers import Chain, Constant, Idle, RewardsPositiveAction, Spy, read_curves

LINE = spaces.Box(0, 1, (1,))
OFF_POLICY = {"learning_starts": 50, "buffer_size": 2000, "batch_size": 32}
MODELS = {
    "ppo": (sb3.PPO, {"n_steps": 64, "batch_size": 64, "n_epochs": 4}),
    "dqn": (sb3.DQN, OFF_POLICY),
    "sac": (sb3.SAC, {"ent_coef": 0.01, "train_freq": 2, **OFF_POLICY}),
}


def make_model(name, env, **more):
    algorithm, own = MODELS[name]
    small = {"policy_kwargs": {"net_arch": [16]}, "gamma": 0.5, "seed": 0, "device": "cpu"}
    return algorithm("MlpPolicy", env, 1e-2, **small, **own, **more)


def idle_for(name, **options):
    return lambda: Idle(LINE, spaces.Box(-1, 1, (1,)) if name == "sac" else None, **options)


@pytest.mark.parametrize("beta", [1, -1])
@pytest.mark.parametrize("normalised", [False, True], ids=["one plain env", "two under VecNormalize"])
@pytest.mark.parametrize("name", MODELS)
def test_the_bonus_steers_the_policy(name, normalised, beta):
    make = idle_for(name)
    model = make_model(name, VecNormalize(DummyVecEnv([make] * 2)) if normalised else make())
    explore.sb3.attach(model, RewardsPositiveAction, beta=beta)
    model.learn(1500 if name == "ppo" else 500)
    share = np.mean([model.predict(np.array([x]))[0] > 0 for x in np.linspace(0, 1, 200)])
    assert share > 0.9 if beta > 0 else share < 0.1


STACKS = {
    "bare": DummyVecEnv,
    "inner Monitor": lambda makers: make_vec_env(makers[0], 2),
    "VecMonitor": lambda makers: VecMonitor(DummyVecEnv(makers)),
    "VecNormalize": lambda makers: VecNormalize(DummyVecEnv(makers)),
    "VecNormalize over VecMonitor": lambda makers: VecNormalize(VecMonitor(DummyVecEnv(makers))),
    "VecMonitor over VecNormalize": lambda makers: VecMonitor(VecNormalize(DummyVecEnv(makers))),
}


@pytest.mark.parametrize("route", ["attach", "wrap"])
@pytest.mark.parametrize("stack", STACKS)
def test_the_bonus_sees_true_steps_and_sb3_logs_true_scores(stack, route):
    env = STACKS[stack]([Chain] * 2)
    if route == "wrap":
        env = explore.wrap(env, Spy, beta=7)
    model = make_model("dqn", env)
    bonus = env.bonus if route == "wrap" else explore.sb3.attach(model, Spy, beta=7).bonus
    model.learn(48)
    assert bonus.moves(1) == [(0, 1, True), (1, 2, False), (2, 3, False)] * 8
    assert {episode["r"] for episode in model.ep_info_buffer} == {3}
    assert set(model.replay_buffer.rewards[:24].ravel()) == {8}
    assert evaluate_policy(model, model.get_env(), 2)[0] == 3


@pytest.mark.parametrize("name", MODELS)
def test_bonus_curves_join_sb3s_tensorboard(name, tmp_path):
    model = make_model(name, idle_for(name, reward=1.0)(), tensorboard_log=tmp_path)
    explore.sb3.attach(model, "simhash", beta=0.5)
    model.learn(130)
    curves = read_curves(next(tmp_path.iterdir()))
    assert {value for _, value in curves["rollout/ep_rew_mean"]} == {8}
    assert curves["bonus/scaled"][-1][1] == pytest.approx(curves["bonus/raw"][-1][1] / 2)
    assert curves["pseudo_count/mean"][-1][1] > curves["pseudo_count/mean"][0][1]


def test_saving_the_model_saves_the_bonus(tmp_path):
    model = make_model("ppo", Chain())
    explore.sb3.attach(model, "count")
    model.learn(64).save(tmp_path / "model")
    sb3.PPO.load(tmp_path / "model").save(tmp_path / "copy")  # with no bonus attached, its state is kept
    loaded = sb3.PPO.load(tmp_path / "copy", Chain())
    with pytest.raises(explore.InputError, match="bonus = Count"):
        explore.sb3.attach(loaded, "rnd")
    bonus = explore.sb3.attach(loaded, "count").bonus
    assert bonus.pseudo_count([[1], [2], [3]]).tolist() == [22, 21, 21]
    loaded.learn(64, reset_num_timesteps=False)
    assert bonus.pseudo_count([[1], [2], [3]]).sum() == 128


def test_the_settings_come_back_with_the_model(tmp_path):
    def saved(**settings):
        model = make_model("dqn", Chain())
        explore.sb3.attach(model, "count", **settings)
        model.save(tmp_path / "model")
        return sb3.DQN.load(tmp_path / "model", Chain())

    layer = explore.sb3.attach(saved(beta=0.25, extrinsic_coef=2, bins=7, rescore_bonus=True), "count")
    layer.reset()
    assert layer.step(np.array([0]))[1].tolist() == [2.25]
    assert (
        layer.bonus.identity()
        == explore.Count(layer.observation_space, layer.action_space, bins=7).identity()
    )
    assert layer.rescorer is not None
    assert explore.sb3.attach(saved(beta=0.25), "count", beta=3).intrinsic.beta == 3
    for name in ("beta", "key"):
        with pytest.raises(explore.InputError, match=f"Pass it again as {name}="):
            explore.sb3.attach(saved(**{name: lambda _: 1}), "count")


def test_a_model_saved_without_settings_says_which_beta_it_gets():
    model, earlier = make_model("dqn", Chain()), explore.wrap(Chain(), "count", beta=2)
    earlier.reset(), earlier.step(0)
    model.explore_bonus_state = pack_state(earlier.intrinsic.state_dict())  # all that release 0.1.0 kept
    with pytest.warns(UserWarning, match=r"the default, 0\.1, is used"):
        assert explore.sb3.attach(model, "count").bonus.pseudo_count([[1]]).tolist() == [1]


def test_sb3s_schedules_follow_the_progress_of_learning():
    model = sb3.A2C("MlpPolicy", Idle(), n_steps=4)
    explore.sb3.attach(model, Constant, beta=LinearSchedule(1, 0, 1))
    assert model.learn(4).rollout_buffer.rewards.ravel().tolist() == [1, 0.75, 0.5, 0.25]
    with pytest.warns(UserWarning, match="progress_remaining"):
        explore.sb3.attach(sb3.A2C("MlpPolicy", Idle()), Constant, beta=lambda left: 0.1 * left)
    with pytest.raises(explore.InputError, match="progress remaining"):
        explore.wrap(Idle(), Constant, beta=LinearSchedule(1, 0, 1))


class TakesAnyAction(Idle):
    def step(self, action):
        return super().step(self.action_space.sample())


class KeepsActions(Constant):
    def visit(self, batch):
        self.actions = batch.action.tolist()
        return self.reward(batch)


@pytest.mark.parametrize(
    ("space", "sent", "told"),
    [
        (spaces.Box(-3, 3, (2,), np.int64), [0.6, -2.2], [1, -2]),
        (spaces.Discrete(3, start=-1), 2, -1),
        (spaces.MultiDiscrete([2, 3], start=[4, 0]), [1, 2], [5, 2]),
        (spaces.MultiBinary(2), [1.0, 0.0], [1, 0]),
    ],
)
def test_the_actions_that_sb3_sends_are_accepted(space, sent, told):
    env = explore.wrap(DummyVecEnv([lambda: TakesAnyAction(action_space=space)]), KeepsActions)
    env.reset()
    env.step(np.array([sent]))
    assert env.bonus.actions == [told]


def test_an_envs_own_recorder_stays_the_source_of_scores():
    def halved():
        return gymnasium.wrappers.TransformReward(
            gymnasium.wrappers.RecordEpisodeStatistics(Chain()), lambda r: r / 2
        )

    model = make_model("dqn", DummyVecEnv([halved]))
    explore.sb3.attach(model, Constant)
    assert [episode["r"] for episode in model.learn(8).ep_info_buffer] == [3, 3]


def test_a_gauge_is_logged_as_it_stands_and_a_model_on_mps_gives_on_the_cpu():
    model = make_model("dqn", Chain())
    model.device = torch.device("mps")
    assert explore.sb3.attach(model, "count").bonus.device.type == "cpu"
    assert model.learn(4).logger.name_to_value["coverage/keys"] == 3


@pytest.mark.parametrize("stack", ["VecNormalize", "VecMonitor over VecNormalize"])
def test_evaluation_has_no_bonus_and_counts_nothing(stack):
    def envs():
        if stack == "VecNormalize":
            return VecNormalize(make_vec_env(Chain))
        return VecMonitor(VecNormalize(DummyVecEnv([Chain]), norm_reward=False))

    model, evaluate = make_model("ppo", envs()), EvalCallback(envs(), eval_freq=32, verbose=0)
    bonus = explore.sb3.attach(model, "count").bonus
    model.learn(64, evaluate)
    assert evaluate.last_mean_reward == 3
    assert bonus.pseudo_count([[1], [2], [3]]).sum() == 64


def test_images_reach_the_bonus_in_the_envs_own_axis_order():
    space = spaces.Box(0, 255, (40, 36, 3), np.uint8)
    model = sb3.PPO("CnnPolicy", Idle(space), n_steps=16, batch_size=16, n_epochs=1)
    layer = explore.sb3.attach(model, "cts")
    model.learn(16)
    assert layer.bonus.observation_space == space
    assert layer.intrinsic.steps == 16


def test_bad_input_is_named_and_leaves_the_model_alone():
    model = make_model("ppo", gymnasium.make("CartPole-v1"))
    env = model.env
    with pytest.raises(explore.InputError, match="Did you mean 'beta'"):
        explore.sb3.attach(model, "rnd", bta=1)
    assert model.env is env
    explore.sb3.attach(model, Constant)
    with pytest.raises(explore.InputError, match="already has a bonus"):
        explore.sb3.attach(model, "rnd")
    with pytest.raises(explore.InputError, match="SB3 model"):
        explore.sb3.attach(env, "rnd")


@pytest.mark.parametrize("way", ["load", "set_env"])
def test_a_model_goes_on_with_its_bonus_unless_that_is_detached(way, tmp_path):
    def model_on_a_new_env():
        model = sb3.A2C("MlpPolicy", Idle(), n_steps=4)
        explore.sb3.attach(model, "count", beta=6)
        model.learn(8).save(tmp_path / "model")
        return sb3.A2C.load(tmp_path / "model", Idle()) if way == "load" else model.set_env(Idle()) or model

    model = model_on_a_new_env().learn(4)
    assert (model.env.intrinsic.steps, model.env.intrinsic.beta) == (12, 6)
    assert model.rollout_buffer.rewards.min() > 1
    explore.sb3.detach(model := model_on_a_new_env())
    assert not model.learn(4).rollout_buffer.rewards.any()


def test_a_loaded_model_imports_the_library_or_asks_for_its_own_bonus(tmp_path):
    model = sb3.A2C("MlpPolicy", "CartPole-v1", n_steps=4)
    explore.sb3.attach(model, Constant)
    model.save(tmp_path / "model")
    script = "import gymnasium, stable_baselines3 as s; s.A2C.load('model', gymnasium.make('CartPole-v1')).learn(4)"
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "Give that to explore.sb3.attach again" in said


def test_sb3s_own_monitor_logs_a_wrapped_envs_true_score():
    model = sb3.A2C("MlpPolicy", explore.wrap(Chain(), Constant, beta=5), n_steps=6).learn(6)
    assert [(each["r"], each["l"]) for each in model.ep_info_buffer] == [(3, 3)] * 2
    assert model.rollout_buffer.rewards.min() == 6
