import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from explore_agents import DQNSIL
from explore_agents.dqn_sil.networks import LivesDisplay


def test_the_display_of_lives_is_found_and_nothing_else():
    display, random = LivesDisplay(1, (1, 4)), np.random.default_rng(0)
    for time in np.arange(600) % 30:
        lives = 3 - time // 10
        frame = [[[255 * (lives > 1), 255 * (lives > 2), 255 * random.integers(2), 77]]]
        display.add(np.array(frame), np.array([time == 0]), np.array([time in (10, 20)]))
    assert display.pixels().tolist() == [[True, True, False, False]]


class Scene(gymnasium.Env):
    """A still picture, but for a display of lives. As on Atari, an episode's first stack is padded with zeros."""

    observation_space, action_space = spaces.Box(0, 255, (4, 42, 42), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time, self.stack = 0, np.zeros((4, 42, 42), np.uint8)
        return self.look()

    def step(self, action):
        self.time += 1
        obs, info = self.look()
        return obs, 0.0, self.time == 19, False, info

    def look(self):
        lives = 2 - self.time // 10
        frame = np.full((1, 42, 42), 128, np.uint8)
        frame[0, 0, 0] = 100 * lives
        self.stack = np.concatenate([self.stack[1:], frame])
        return self.stack, {"lives": lives}


def stem_input(agent):
    seen = []
    agent.target.encoder.stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    agent.predict(np.full((4, 42, 42), 128, np.uint8))
    return seen[0][0]


@pytest.mark.parametrize("action_repeat", [1, 2])
def test_the_background_is_taken_from_every_frame_of_a_stack(action_repeat):
    agent = DQNSIL(Scene(), action_repeat=action_repeat, replay_size=100).learn(4)
    expected = torch.zeros(4 // action_repeat, 42, 42)
    expected[:, 0, 0] = 6 * (128 - 200) / 255  # the one pixel that is not as in the first frame
    torch.testing.assert_close(stem_input(agent), expected)


@pytest.mark.parametrize("hide_lives", [True, False])
@pytest.mark.parametrize("route", ["load", "init"])
def test_hide_lives_can_be_changed_for_a_trained_agent(route, hide_lives):
    saved = DQNSIL(Scene(), hide_lives=not hide_lives, replay_size=100).learn(40).checkpoint()
    if route == "load":
        agent = DQNSIL.from_checkpoint(saved, Scene(), hide_lives=hide_lives)
    else:
        agent = DQNSIL(Scene(), hide_lives=hide_lives, replay_size=100)
        agent.start_from(saved)
    assert (stem_input(agent.learn(40))[-1, 0, 0] == 0) == hide_lives


@pytest.mark.parametrize("hide_lives", [True, False])
def test_a_file_with_no_display_of_lives_opens(hide_lives):
    saved = DQNSIL(Scene(), hide_lives=False, replay_size=100).learn(4).checkpoint()
    saved["state"]["lives_display"] = None  # as releases up to 0.7.2 wrote it
    agent = DQNSIL.from_checkpoint(saved, Scene(), hide_lives=hide_lives).learn(40)
    assert (stem_input(agent)[-1, 0, 0] == 0) == hide_lives
