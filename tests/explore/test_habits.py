"""An env with any mix of real envs' habits is paid as its clean twin is, through every route."""

import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

import explore
from explore.logs.logger import Logger
from explore.reward import IntrinsicReward
from explore_agents.core.collector import Collector, Timers
from explore_agents.core.environments import agent_env
from tests import habits
from tests.habits import FORMS, Fingerprint

pytestmark = pytest.mark.filterwarnings("ignore:The env does not say how it resets, so next-step")
STEPS = 20
MODES = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


def draw(seed, num_envs=None, mode=None):
    """Habits, a function that makes the clean env, and the actions to take."""
    random = np.random.default_rng(seed)
    space = list(habits.SPACES)[random.integers(len(habits.SPACES))]
    num_envs, mode = num_envs or int(random.integers(2, 5)), mode or MODES[random.integers(2)]
    actions = random.integers(3, size=(STEPS, num_envs))
    return habits.draw_habits(random), lambda: habits.clean(space, num_envs, mode, seed), actions


def clean_bonuses(env, actions, bonus=Fingerprint, **options):
    env = explore.wrap(env, bonus, beta=1, **options)
    env.reset()
    infos = [env.step(action)[4] for action in actions]
    return (np.array([info[key] for info in infos]) for key in ("extrinsic_reward", "intrinsic_reward"))


def assert_same_form(paid, given):
    assert np.shape(paid) == np.shape(given)
    assert type(paid) is type(given)
    if "float" in str(getattr(given, "dtype", "")):
        assert paid.dtype == given.dtype


@pytest.mark.parametrize(
    ("bonus", "options", "seeds"),
    [
        (Fingerprint, {}, range(50)),
        ("count", {}, range(80, 86)),
        ("rnd", {"width": 4, "update_every": 32}, range(86, 90)),
    ],
)
def test_through_wrap(bonus, options, seeds):
    for seed in seeds:
        drawn, make, actions = draw(seed)
        simulator = habits.habitual(make(), drawn)
        env = explore.wrap(simulator, bonus, beta=1, **options)
        env.reset()
        for action, task, expected in zip(
            actions, *clean_bonuses(make(), actions, bonus, **options), strict=True
        ):
            _, reward, _, _, info = env.step(FORMS[drawn["action"]](action))
            assert type(info).__name__ == drawn["info"]
            paid = (
                info["intrinsic_reward"] if drawn["info"] == "dict" else [i["intrinsic_reward"] for i in info]
            )
            assert list(paid) == expected.tolist(), (seed, drawn)
            assert np.ravel(np.asarray(reward)) == pytest.approx(task + expected, abs=1e-5)
            assert_same_form(reward, simulator.given)


def test_through_wrap_of_a_single_env():
    for seed in range(24):
        drawn, make, actions = draw(seed, 1, AutoresetMode.SAME_STEP)
        single = habits.HabitualSingle(make().envs[0], drawn, MODES[seed % 2])
        env = explore.wrap(single, Fingerprint, beta=1)
        env.reset()
        for action, task, expected in zip(actions, *clean_bonuses(make(), actions), strict=True):
            _, reward, *flags, info = env.step(FORMS[drawn["action"]](action))
            assert info["intrinsic_reward"] == expected[0], (seed, drawn)
            assert np.ravel(np.asarray(reward)) == pytest.approx(task + expected, abs=1e-5)
            assert_same_form(reward, single.given)
            if np.any([np.asarray(flag) for flag in flags]) and single.mode is AutoresetMode.NEXT_STEP:
                env.reset()


def collected(env, actions):
    collector = Collector(env, 0, Logger(), Timers())
    intrinsic = IntrinsicReward(Fingerprint(env.single_observation_space, env.single_action_space), beta=1)
    _ = collector.obs
    paid = [intrinsic.observe(collector.step(action).transitions)[0].tolist() for action in actions]
    return paid, list(collector.scores.recent)


def test_through_an_agents_collector():
    for seed in range(24):
        drawn, make, actions = draw(seed, *((1, AutoresetMode.SAME_STEP) if seed % 4 == 0 else ()))
        if seed % 4 == 0:
            env = habits.HabitualSingle(make().envs[0], drawn, AutoresetMode.NEXT_STEP)
        else:
            env = habits.habitual(make(), drawn)
        paid, scores = collected(agent_env(env), actions)
        assert paid == list(clean_bonuses(make(), actions))[1].tolist(), (seed, drawn)
        assert scores == collected(make(), actions)[1] != []


class Adapter(VecEnv):
    """As little of a VecEnv as SB3 needs."""

    def __init__(self, env):
        self.simulator = env
        super().__init__(env.num_envs, env.inner.single_observation_space, env.inner.single_action_space)

    def reset(self):
        return self.simulator.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        obs, reward, terminated, truncated, infos = self.simulator.step(self.actions)
        return obs, reward, np.maximum(np.asarray(terminated), np.asarray(truncated)), infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def test_through_attach():
    for seed in range(6):
        drawn, make, actions = draw(seed, mode=AutoresetMode.SAME_STEP)
        adapter = Adapter(habits.habitual(make(), drawn | {"info": "list"}))
        model = sb3.A2C(
            "MultiInputPolicy" if adapter.observation_space.shape is None else "MlpPolicy", adapter
        )
        explore.sb3.attach(model, Fingerprint, beta=1)
        model.env.reset()
        paid = [[info["intrinsic_reward"] for info in model.env.step(action)[3]] for action in actions]
        assert paid == list(clean_bonuses(make(), actions))[1].tolist(), (seed, drawn)
