"""Evaluation while training, policies without their agents, and chosen entries of the info."""

import av
import gymnasium
import numpy as np
import pytest

from explore import InputError
from explore.core.state import load_state
from explore_agents import DQN, PPO, evaluate, evaluate_policy, load_policy, report, train
from explore_agents.core import evaluation
from explore_agents.runs import training
from explore_agents.runs.config import load_config
from explore_agents.runs.terminal import score_text
from tests.helpers import Chain, Idle, read_curves

RUN = {"env": "CartPole-v1", "num_envs": 4, "steps": 512, "agent_options": {"rollout_steps": 32}}


def test_evaluating_does_not_change_the_training(tmp_path):
    train(RUN, out=tmp_path / "plain")
    train(RUN, eval_every=200, eval_episodes=2, out=tmp_path / "watched")
    plain, watched = read_curves(tmp_path / "plain"), read_curves(tmp_path / "watched")
    assert [step for step, _ in watched["eval/return"]] == [256, 512]
    assert plain["loss/policy"] == watched["loss/policy"]


def test_the_best_checkpoint_is_kept_across_a_resume(tmp_path, monkeypatch):
    scores = iter([3.0, 9.0, 4.0, 5.0, 6.0])
    monkeypatch.setattr(
        training, "evaluate_in_training", lambda *_: {"episode_return": next(scores), "episode_length": 1}
    )
    train(RUN, eval_every=128, out=tmp_path)
    train(resume=tmp_path, steps=640)
    assert load_state(tmp_path / "checkpoints/best.pt")["eval_return"] == 9
    assert (evaluate(tmp_path, 1, best=True)["steps"], evaluate(tmp_path, 1)["steps"]) == (256, 640)


def test_best_needs_a_run_that_was_evaluated(tmp_path):
    train(RUN, steps=4, out=tmp_path)
    with pytest.raises(InputError, match="eval_every"):
        evaluate(tmp_path, best=True)


@pytest.mark.parametrize("cls", [PPO, DQN])
def test_a_loaded_policy_acts_as_its_agent_did(cls, tmp_path):
    agent = cls(gymnasium.make("CartPole-v1"), "rnd").learn(64)
    agent.save(tmp_path / "agent.pt")
    obs = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    np.testing.assert_array_equal(load_policy(tmp_path / "agent.pt").act(obs)[0], agent.predict(obs))


class Endless(Idle):
    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.filterwarnings("error")
def test_an_episode_is_played_to_its_declared_end_and_an_endless_one_is_said_to_be_cut(monkeypatch):
    monkeypatch.setattr(evaluation, "_ENDLESS", 20)
    policy = PPO(Idle()).get_policy()

    def played(env, **settings):
        result = evaluate_policy(policy, env, 1, **settings)
        return result["episode_return"], result["cut_short"]

    assert played(gymnasium.wrappers.TimeLimit(Endless(), 30)) == (30, 0)
    assert played(gymnasium.wrappers.ClipReward(Endless(), 0, 0.5), max_steps=7) == (7, 1)
    with pytest.warns(UserWarning, match="had not ended after 20 steps"):
        assert played(Endless()) == (20, 1)
    written_out = {"env": "CartPole-v1", "eval_max_steps": 27_000}
    assert [load_config(written_out, {"version": each}).eval_max_steps for each in (2, 4)] == [None, 27_000]


@pytest.mark.parametrize("best", [False, True])
def test_an_edited_config_is_not_believed(best, tmp_path):
    train(RUN, env_options={"max_episode_steps": 5}, steps=4, eval_every=4, out=tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("max_episode_steps: 5", "max_episode_steps: 50"))
    for opening in (evaluate, load_policy):
        with pytest.raises(InputError, match="max_episode_steps was 5 and is 50"):
            opening(tmp_path, best=best)
    with pytest.raises(InputError, match="None of these runs"):
        report(tmp_path)


def test_a_film_is_what_its_name_says(tmp_path):
    train(RUN, env="explore/DeepSea-v0", env_options={"size": 5}, bonus="count", steps=4, out=tmp_path)
    evaluate(tmp_path, 1, gif=tmp_path / "film.MP4")
    with av.open(tmp_path / "film.MP4") as video:
        assert (video.streams.video[0].codec.name, len(list(video.decode()))) == ("h264", 5)
    with pytest.raises(InputError, match=r"\.gif or \.mp4"):
        evaluate(tmp_path, 1, gif=tmp_path / "film.webm")


def test_scores_are_printed_as_people_write_them():
    scores = [13_120, -1234.5, 999.96, 21.615, 9.9e-7, -0.0, None]
    assert list(map(score_text, scores)) == ["13,120", "-1,234", "1,000", "21.61", "9.9e-07", "0", "none"]


class Graded(Chain):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": bool(outcome[2] and self.start), "got": {"wood": self.position[0]}}


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_info_entries_are_read_at_the_end_of_each_episode(mode, tmp_path):
    env = gymnasium.vector.SyncVectorEnv([Graded, lambda: Graded(2)], autoreset_mode=mode)
    PPO(env, log_info=["is_success", "got"], log_dir=tmp_path).learn(6 if mode == "SameStep" else 5)
    curves = read_curves(tmp_path)
    assert curves["info/is_success"][0][1] == pytest.approx(3 / 4 if mode == "SameStep" else 2 / 3)
    assert curves["info/got/wood"][0][1] == 3


def test_an_entry_that_never_comes_is_reported():
    with pytest.warns(UserWarning, match="'success'.*had: is_success, got"):
        PPO(Graded(2), log_info="success").learn(100)
