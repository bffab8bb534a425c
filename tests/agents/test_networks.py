"""`network=`: a user's own, and convolutions for small grids."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from explore import InputError
from explore_agents import DQN, DQNSIL, PPO, evaluate, load_policy, train
from tests.helpers import OBSERVATION_SPACES, Idle

QUICK = {
    PPO: {"rollout_steps": 32, "epochs": 1},
    DQN: {"learning_starts": 16, "replay_size": 500},
    DQNSIL: {"learning_starts": 16, "replay_size": 500, "train_every": 4, "batch_size": 16},
}


class Joined(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.shapes = shapes
        self.layers = nn.Sequential(
            nn.Linear(sum(map(np.prod, shapes)), 6), nn.BatchNorm1d(6), nn.Dropout(0.1)
        )

    def forward(self, inputs):
        return self.layers(torch.cat([part.view(len(part), -1) for part in inputs], dim=1))


class Unflattened(nn.Module):
    def forward(self, inputs):
        return inputs[0][..., None]


def joined(shapes):
    return Joined(shapes)


def weights(agent):
    return (
        next(part for part in agent.model.modules() if isinstance(part, Joined))
        .layers[0]
        .weight.detach()
        .clone()
    )


@pytest.mark.parametrize("cls", QUICK)
def test_a_users_network_is_trained_seeded_and_loaded(cls, tmp_path):
    def make():
        return cls(Idle(OBSERVATION_SPACES["dict"], reward=1.0), network=joined, **QUICK[cls])

    agent = make()
    start = weights(agent)
    agent.learn(96).save(tmp_path / "agent.pt")
    assert not weights(agent).equal(start)
    assert weights(agent).equal(weights(make().learn(96)))
    assert weights(agent).equal(weights(cls.load(tmp_path / "agent.pt", network=joined)))
    with pytest.raises(InputError, match="network"):
        cls.load(tmp_path / "agent.pt")


def test_a_config_names_the_function(tmp_path):
    options = {"network": f"{__name__}:joined"}
    train(env="CartPole-v1", num_envs=2, steps=64, agent_options=options, out=tmp_path)
    assert evaluate(tmp_path, 2)["episode_return"] > 7
    assert [part.shapes for part in load_policy(tmp_path).model.modules() if isinstance(part, Joined)] == [
        [(4,)]
    ]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda shapes: Unflattened(), r"\[B, width\].*shape \(3, 4, 1\).*mlp, small, nature"),
        (lambda shapes: nn.Linear(4, 4), "called with a list of tensors"),
        (lambda shapes: None, "returns a torch.nn.Module"),
        (nn.Identity(), "not a built module"),
        ("resnet", "Choices: mlp, small, nature"),
    ],
)
def test_a_wrong_network_is_explained(network, message):
    with pytest.raises(InputError, match=message):
        PPO(gymnasium.make("CartPole-v1"), network=network)


@pytest.mark.parametrize("cls", QUICK)
@pytest.mark.parametrize("space", [spaces.Box(0, 1, (10, 10, 4), bool), OBSERVATION_SPACES["codes"]])
def test_small_grids_get_convolutions_when_asked(cls, space):
    def has_convolutions(**options):
        agent = cls(Idle(space), **options, **QUICK[cls]).learn(32)
        return any(isinstance(part, nn.Conv2d) for part in agent.model.modules())

    assert has_convolutions(network="small")
    assert not has_convolutions()
