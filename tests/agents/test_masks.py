"""`action_mask`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from explore import InputError
from explore_agents import DQN, DQNSIL, PPO, evaluate_policy

OPTIONS = {
    PPO: {"rollout_steps": 32, "learning_rate": 5e-3},
    DQN: {"learning_starts": 50, "replay_size": 2000, "train_every": 4},
    DQNSIL: {"learning_starts": 50, "replay_size": 2000, "train_every": 16},
}


class Doors(gymnasium.Env):
    """Two of four doors are open, and the higher one gives 1. Trying a closed one is an error."""

    observation_space, action_space = spaces.MultiBinary(4), spaces.Discrete(4, start=2)

    def __init__(self, open_doors=2):
        self.open_doors = open_doors

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._deal()

    def step(self, action):
        assert self.mask[action - 2], "a closed door"
        reward, self.time = float(action - 2 == np.flatnonzero(self.mask)[-1]), self.time + 1
        obs, info = self._deal()
        if self.time == 4:
            info = {"action_mask": np.zeros(4, np.int8)}
        return obs, reward, self.time == 4, False, info

    def _deal(self):
        self.mask = (self.np_random.permutation(4) < self.open_doors).astype(np.int8)
        return self.mask, {"action_mask": self.mask}


def doors(mode="SameStep"):
    return gymnasium.vector.SyncVectorEnv([Doors] * 4, autoreset_mode=mode)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("cls", OPTIONS)
def test_an_agent_learns_among_the_allowed_actions_and_takes_no_other(cls, mode):
    agent = cls(doors(mode), "count", action_mask="action_mask", **OPTIONS[cls]).learn(2000)
    scores = evaluate_policy(agent.get_policy(), doors(), 20, deterministic=True, action_mask="action_mask")
    assert scores["episode_return"] > 3.5  # against 2 by chance


@pytest.mark.parametrize("cls", OPTIONS)
def test_predict_needs_a_mask_and_keeps_to_it(cls):
    agent, obs = cls(Doors(), action_mask="action_mask", **OPTIONS[cls]), np.ones((4, 4), np.int8)
    assert agent.predict(obs, deterministic=False, mask=np.eye(4)).tolist() == [2, 3, 4, 5]
    with pytest.raises(InputError, match="mask="):
        agent.predict(obs)
    with pytest.raises(InputError, match="allows no action"):
        agent.predict(obs[0], mask=np.zeros(4))


@pytest.mark.parametrize(
    ("env", "key", "message"),
    [(Doors(0), "action_mask", "allows no action in env 0"), (Doors(), "mask", "Choices: action_mask")],
)
def test_a_faulty_mask_is_explained(env, key, message):
    with pytest.raises(InputError, match=message):
        PPO(env, action_mask=key).learn(1)


def test_check_plays_only_allowed_actions(command):
    arguments = f"--env {__name__}:Doors --bonus count --set agent_options.action_mask=action_mask"
    assert "looks sound" in command(f"check {arguments} --steps 1024")[1]
