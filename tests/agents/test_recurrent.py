import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import explore
from explore_agents import PPO, evaluate, train
from explore_agents.ppo.rollout import sequences
from tests.agents.test_ppo import vector


class Cue(gymnasium.Env):
    """Shows 1 or 2, then 0 for one to three steps, then 3. It gives if the answer to that is the cue."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.wait = self.np_random.integers(2), self.np_random.integers(2, 5)
        return self.cue + 1, {}

    def step(self, action):
        self.wait -= 1
        return 3 * (self.wait == 0), float(self.wait < 0 and action == self.cue), self.wait < 0, False, {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(env=Cue, agent_options={"recurrent": True}, steps=20_000, out=folder)
    return folder


@pytest.fixture
def trained(run):
    return PPO.load(max(run.glob("checkpoints/*.pt")))


def test_memory_solves_what_a_plain_policy_can_only_guess(trained):
    assert trained.episode_return > 0.9
    assert PPO(vector(Cue, 16)).learn(20_000).episode_return < 0.7


def test_predict_remembers_each_row_until_it_is_told_of_a_reset(trained, tmp_path):
    trained.save(tmp_path / "agent.pt")
    agent = PPO.load(tmp_path / "agent.pt")
    agent.predict(np.array([1, 2, 2]), first=True)
    agent.predict(np.array([0, 0, 1]), first=np.array([False, False, True]))
    agent.predict(np.array([0, 0, 0]), first=False)
    assert agent.predict(np.array([3, 3, 3]), first=False).tolist() == [0, 1, 0]
    with pytest.raises(explore.InputError, match="Pass first=True"):
        agent.predict(1)
    with pytest.raises(explore.InputError, match="remembers 3 episodes, not 1"):
        agent.predict(1, first=False)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_learning_replays_the_memory_that_acting_had(mode):
    """With weights that stand still, the policy that is trained is the one that acted, so their KL is 0."""
    agent = PPO(vector(Cue, 3, mode), recurrent=True, learning_rate=1e-30, rollout_steps=21, sequence_steps=8)
    torch.nn.init.normal_(agent.model.actor.weight, generator=torch.Generator().manual_seed(0))
    assert agent.learn(126).logger.latest["loss/kl"] == pytest.approx(0, abs=1e-6)


def test_sequences_hold_each_step_once_and_one_env_each():
    assert sequences(np.ones((3, 2), bool), 2).tolist() == [[0, 2], [1, 3], [4, -1], [5, -1]]


def test_evaluation_carries_the_memory(run):
    assert evaluate(run, episodes=40, deterministic=True)["episode_return"] == 1


def test_compiling_learns_the_same_and_is_done_once_for_all_lengths_of_sequence(monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def weights(compile):
        env = vector(Cue, 4, AutoresetMode.NEXT_STEP)
        agent = PPO(
            env, recurrent=True, compile=compile, hidden=[4], rollout_steps=8, sequence_steps=4, epochs=1
        )
        return list(agent.learn(32).learn(8).learn(12).model.parameters())

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    torch.testing.assert_close(weights(True), weights(False))
    assert len(graphs) == 1
