"""bonus="auto", and PPO's indifference to units."""

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

import explore
from explore.networks.statistics import Moments
from explore_agents import DQN, DQNSIL, PPO, train
from explore_agents.ppo.networks import PopArt
from tests.helpers import OBSERVATION_SPACES, TWO, read_curves

pytestmark = pytest.mark.filterwarnings("ignore:The logged episode return")


def envs(name, scale=1, **options):
    def make():
        return TransformReward(gymnasium.make(name, **options), lambda reward: scale * reward)

    return gymnasium.vector.SyncVectorEnv([make] * 16, autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("space", "chosen"), [("stack", "cts"), ("codes", "noveld"), ("vector", "tiles"), ("small grey", "tiles")]
)
def test_auto_chooses_by_the_space_and_says_so(space, chosen, capsys):
    bonus = explore.make_bonus("auto", OBSERVATION_SPACES[space], TWO)
    assert type(bonus.parts[0]).__name__.lower() == chosen
    assert f"The bonus is {chosen}" in capsys.readouterr().err


def test_a_run_records_the_choice_and_resumes(tmp_path):
    train(env="CartPole-v1", bonus="auto", num_envs=2, steps=64, out=tmp_path)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text("utf-8"))
    assert (config["bonus_options"], config["beta"]) == ({"chosen": "tiles"}, "auto")
    train(resume=tmp_path, steps=128)
    assert read_curves(tmp_path)["bonus/scaled"][0][1] == pytest.approx(0.05)


@pytest.mark.parametrize("cls", [DQN, DQNSIL])
def test_the_other_deep_agents_learn_from_it(cls):
    def weights(beta):
        env = gymnasium.make("CartPole-v1")
        return (
            cls(env, "auto", beta, learning_starts=32, train_every=4, batch_size=8)
            .learn(128)
            .model.head.weight
        )

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights("auto"), weights(0))


@pytest.mark.parametrize(
    ("bonus", "scale", "solved"), [("auto", 0.01, True), ("auto", 100, True), (None, 1, False)]
)
def test_auto_solves_deep_sea_at_any_scale_of_reward(bonus, scale, solved):
    agent = PPO(envs("explore/DeepSea-v0", scale, size=14), bonus).learn(16_000)
    assert (agent.episode_return > 0.5 * scale) == solved


@pytest.mark.parametrize(("bonus", "solved"), [("auto", True), ("count", False)])
def test_auto_walks_past_a_noisy_tv(bonus, solved):
    agent = PPO(envs("explore/NoisyTV-v0"), bonus).learn(
        50_000, lambda agent: (agent.episode_return or 0) > 0.5
    )
    assert (agent.episode_return > 0.5) == solved


def policy_after_learning(env):
    return PPO(env).learn(3072).model.actor.weight.detach()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_ppo_learns_the_same_whatever_the_unit_of_reward(scale):
    plain = policy_after_learning(envs("CartPole-v1"))
    torch.testing.assert_close(policy_after_learning(envs("CartPole-v1", scale)), plain, atol=1e-4, rtol=0)


def test_ppo_learns_whatever_the_offset_and_unit_of_observations():
    def moved(offset, unit):
        def make():
            space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
            return TransformObservation(
                gymnasium.make("CartPole-v1"), lambda obs: offset + unit * obs.astype(float), space
            )

        agent = PPO(gymnasium.vector.SyncVectorEnv([make] * 16)).learn(8192)
        return agent.episode_return

    assert min(moved(0, 1), moved(5000, 1000)) > 45  # random play scores 22


def test_popart_keeps_its_outputs_as_the_targets_move():
    torch.manual_seed(0)
    head, moments, hidden = PopArt(3, 2), Moments((2,), torch.device("cpu")), torch.randn(5, 3)
    before = head(hidden)
    moments.add(torch.tensor([[10.0, 7], [30, 7]]))
    head.follow(moments)
    assert (head.mean.tolist(), head.deviation.tolist()) == ([20, 7], [10, 1])
    torch.testing.assert_close(head(hidden), torch.stack([before[:, 0], torch.full((5,), 7.0)], dim=1))


def test_a_version_1_config_keeps_the_old_ppo(tmp_path):
    train(version=1, env="CartPole-v1", steps=16, out=tmp_path)
    options = yaml.safe_load((tmp_path / "config.yaml").read_text("utf-8"))["agent_options"]
    assert (options["normalize_observations"], options["normalize_values"]) == (False, False)
