"""What agents are told of each step."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
import explore_envs
from explore.logs.curves import Curves
from explore_agents.collector import Collector, Timers
from tests.helpers import Chain, Constant


def collect(env, steps, **keywords):
    collector = Collector(env, 0, Curves(), Timers())
    _ = collector.obs
    return collector, [collector.step(np.ones(env.num_envs, int), **keywords) for _ in range(steps)]


class Lives(gymnasium.Wrapper):
    """A chain with these lives at its four states."""

    def __init__(self, lives):
        super().__init__(Chain())
        self.lives = lives

    def reset(self, **keywords):
        return self.env.reset(**keywords)[0], {"lives": self.lives[0]}

    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        return obs, *outcome, {"lives": self.lives[obs[0]]}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_life_is_lost_only_within_an_episode(mode):
    makers = [lambda: Lives([2, 1, 1, 0]), lambda: Lives([1, 2, 3, 3]), Chain]
    _, steps = collect(SyncVectorEnv(makers, autoreset_mode=mode), 8)
    lost = np.array([step.life_lost for step in steps if step.transitions.valid.all()])
    assert lost[:6, 0].tolist() == [True, False, True] * 2
    assert not any(step.life_lost[1:].any() for step in steps)


def test_work_is_done_between_sending_and_receiving_and_changes_no_frame():
    def games():
        return explore_envs.make_atari("ALE/Freeway-v5", 1, threads=1)

    native, events = games(), []
    send, recv = native.send, native.recv
    native.send = lambda actions: (events.append("send"), send(actions))[1]
    native.recv = lambda: (events.append("recv"), recv())[1]
    overlapped, _ = collect(explore.wrap(native, Constant), 3, meanwhile=lambda: events.append("work"))
    assert events == ["send", "work", "recv"] * 3
    np.testing.assert_array_equal(overlapped.obs, collect(games(), 3)[0].obs)


def test_other_envs_wait_for_the_work():
    env, seen = SyncVectorEnv([Chain]), []
    collect(env, 3, meanwhile=lambda: seen.append(env.envs[0].position[0]))
    assert seen == [0, 1, 2]
