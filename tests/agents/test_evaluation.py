"""Evaluation while training, policies without their agents, and chosen entries of the info."""

import gymnasium
import numpy as np
import pytest

from explore import InputError
from explore.core.state import load_state
from explore_agents import DQN, PPO, evaluate, load_policy, train
from explore_agents.runs import training
from tests.helpers import Chain, read_curves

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
