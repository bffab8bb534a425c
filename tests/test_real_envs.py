"""envpool, and SuperSuit over a PettingZoo env. `make test-real-envs` installs them and runs this."""

from collections import Counter

import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.vec_env import VecEnvWrapper

import explore
from explore_agents import PPO, evaluate, train

envpool, supersuit, pettingzoo = map(pytest.importorskip, ("envpool", "supersuit", "pettingzoo"))
pytestmark = pytest.mark.filterwarnings("ignore:EnvPool seeds are fixed")
ROUNDS = 3


def lakes(**options):
    return envpool.make_gymnasium("FrozenLake-v1", num_envs=4, seed=0, **options)


def test_envpool_has_each_true_step_counted_once():
    env, plain = explore.wrap(lakes(), "count", beta=1.0), lakes()
    env.reset(), plain.reset()
    visits = Counter()
    for action in np.random.default_rng(0).integers(4, size=(100, 4)):
        obs, task, _, _, info = plain.step(action)
        expected = task.copy()
        for row in np.flatnonzero(info["elapsed_step"]):  # a reset is step 0
            visits[obs[row]] += 1
            expected[row] += visits[obs[row]] ** -0.5
        reward = env.step(action)[1]
        np.testing.assert_allclose(reward, expected, rtol=1e-6)
        assert reward.dtype == task.dtype
    assert 200 < visits.total() < 400


def test_envpools_partial_reset_returns_only_some_rows():
    env = explore.wrap(lakes(), "count")
    env.reset()
    env.step(np.ones(4, int))
    assert len(env.reset(options={"reset_mask": np.array([True, False, True, False])})[0]) == 2
    assert env.step(np.ones(4, int))[4]["intrinsic_reward"][[0, 2]].all()


def test_a_run_on_envpool_follows_its_seed_and_is_evaluated(tmp_path):
    config = {"env": "envpool:make_gymnasium", "env_options": {"task_id": "CartPole-v1"}, "steps": 2048}
    scores = [
        train(config, seed=seed, out=tmp_path / str(index))["episode_return"]
        for index, seed in enumerate((0, 0, 1))
    ]
    assert scores[0] == scores[1] != scores[2]
    assert train(resume=tmp_path / "0", steps=4096)["steps"] >= 4096
    assert len(evaluate(tmp_path / "0", 20)["returns"]) == 20


def test_envpools_async_mode_is_refused():
    with pytest.raises(explore.InputError, match="batch_size"):
        explore.wrap(lakes(batch_size=2), "count")


def test_an_agent_logs_the_games_score_through_envpools_lives_and_clipping():
    env = envpool.make_gymnasium("MsPacman-v5", num_envs=1, seed=0, episodic_life=True, reward_clip=True)
    agent, step, infos = PPO(env), env.step, []

    def noted(action):
        infos.append((result := step(action))[4])
        return result

    env.step, _ = noted, agent.collector.obs
    while not infos or not infos[-1]["terminated"][0]:
        agent.collector.step(agent.random.integers(9, size=1))
    assert list(agent.collector.scores.recent) == [sum(info["reward"][0] for info in infos)]
    assert agent.episode_return >= 50


class PoolAdapter(VecEnvWrapper):
    """envpool for SB3, which wants the reset in the same step."""

    def reset(self):
        return self.venv.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        obs, reward, terminated, truncated, _ = self.venv.step(self.actions)
        done = terminated | truncated
        infos = [{"terminal_observation": last} if over else {} for last, over in zip(obs, done, strict=True)]
        if done.any():
            obs = obs.copy()
            obs[done] = self.venv.reset(np.flatnonzero(done).astype(np.int32))[0]
        return obs, reward, done, infos


@pytest.mark.filterwarnings("ignore:The `render_mode`")
def test_attach_takes_an_adapter_around_envpool():
    model = sb3.A2C("MlpPolicy", PoolAdapter(lakes()))
    layer = explore.sb3.attach(model, "count", beta=0.3)
    model.learn(200)
    assert layer.bonus.pseudo_count(np.arange(16)).sum() == 200
    assert {0} <= {episode["r"] for episode in model.ep_info_buffer} <= {0, 1}


def hands(copies, base_class="gymnasium"):
    """Rock, paper, scissors. Each player sees the other's last hand, or 3 before the first."""
    game = pettingzoo.make("parallel", "classic/rps-v2", max_cycles=ROUNDS)
    env = supersuit.pettingzoo_env_to_vec_env_v1(game)
    return supersuit.concat_vec_envs_v1(env, copies, base_class=base_class) if copies else env


@pytest.mark.parametrize("copies", [0, 2])
def test_supersuit_has_each_hand_counted_and_no_reset(copies):
    env = explore.wrap(hands(copies), "count", beta=1.0)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(3, size=(4 * ROUNDS, env.num_envs))
    for action in actions:
        _, reward, _, _, infos = env.step(action)
        assert reward.tolist() == pytest.approx(
            [i["extrinsic_reward"] + i["intrinsic_reward"] for i in infos]
        )
        assert reward.dtype == np.float32
    assert env.bonus.pseudo_count(np.arange(4)).tolist() == np.bincount(actions.ravel(), minlength=4).tolist()


def test_agents_and_attach_train_on_supersuit():
    agent, model = (
        PPO(hands(2), "count", rollout_steps=6),
        sb3.A2C("MlpPolicy", hands(2, "stable_baselines3"), n_steps=6),
    )
    layer = explore.sb3.attach(model, "count")
    agent.learn(48), model.learn(48)
    for bonus, scores in (
        (agent.bonus, agent.collector.scores.recent),
        (layer.bonus, [episode["r"] for episode in model.ep_info_buffer]),
    ):
        counts = bonus.pseudo_count(np.arange(4))
        assert (counts.sum(), counts[3]) == (48, 0)
        assert (len(scores), sum(scores)) == (16, 0)  # what one player wins, the other loses
