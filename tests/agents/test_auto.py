"""bonus="auto", and PPO's indifference to units."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

import explore
from explore.logs.logger import Logger
from explore.networks.statistics import Moments
from explore_agents import DQN, DQNSIL, PPO, evaluate_policy, train
from explore_agents.core.turns import Turns, affordable_share, has_settled
from explore_agents.networks.distributions import PinkNoise
from explore_agents.ppo.networks import PopArt
from tests.helpers import OBSERVATION_SPACES, TWO, Idle, read_curves

pytestmark = pytest.mark.filterwarnings("ignore:The score is that of")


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
    assert read_curves(tmp_path)["bonus/scaled"][0][1] == pytest.approx(0.01)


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
    agent = PPO(envs("explore/DeepSea-v0", scale, size=14), bonus).learn(30_000)
    assert (agent.episode_return > 0.5) == solved  # the score is read beneath the scaling


@pytest.mark.parametrize(("bonus", "solved"), [("auto", True), ("count", False)])
def test_auto_walks_past_a_noisy_tv(bonus, solved):
    agent = PPO(envs("explore/NoisyTV-v0"), bonus).learn(
        50_000, lambda agent: (agent.episode_return or 0) > 0.5
    )
    assert (agent.episode_return > 0.5) == solved


@pytest.mark.parametrize(
    ("name", "options", "steps", "least"),
    [
        ("explore/Corridor-v0", {"step_reward": -0.01, "exit_reward": 0}, 30_000, 0.4),
        ("explore/Corridor-v0", {"exit_reward": 0.1}, 30_000, 0.5),
        ("explore/NoisyTV-v0", {"floats": True, "screen_bits": 4}, 60_000, 0.5),
    ],
)
def test_auto_finds_what_ppo_alone_does_not(name, options, steps, least):
    def solved(agent):
        return agent.collector.scores.episodes >= 100 and agent.episode_return > least

    assert solved(agent := PPO(envs(name, **options), "auto").learn(steps, solved))
    assert not solved(PPO(envs(name, **options)).learn(agent.steps))


@pytest.mark.parametrize("bonus", [None, "auto", "wrapped"])
@pytest.mark.parametrize(
    ("name", "steps", "least"),  # random play scores −30, −500 and 6
    [
        ("explore/Zone-v0", 20_000, -1),
        ("explore/Regulator-v0", 40_000, -50),
        ("explore/Lottery-v0", 30_000, 9.5),
    ],
)
def test_auto_does_no_harm(name, steps, least, bonus):
    agent = PPO(explore.wrap(envs(name), "auto")) if bonus == "wrapped" else PPO(envs(name), bonus)
    assert np.median(agent.learn(steps).collector.scores.recent) > least


def test_a_task_with_no_end_is_explored_too():
    def score(bonus):
        agent = PPO(envs("explore/RiverSwim-v0", max_episode_steps=-1), bonus).learn(50_000)
        assert agent.episode_return is None
        return evaluate_policy(agent.get_policy(), envs("explore/RiverSwim-v0"), 16, max_steps=500)[
            "episode_return"
        ]

    assert score("auto") > 50 * score(None)  # the best policy earns about 130 times as much


@pytest.mark.parametrize(("bonus", "solved"), [("auto", True), (None, False)])
def test_dqn_explores_with_a_second_policy(bonus, solved):
    agent = DQN(envs("explore/Corridor-v0", length=20, step_reward=-0.01, exit_reward=0), bonus)
    agent.learn(16_000, lambda agent: (agent.episode_return or 0) > 0.4)
    assert (agent.episode_return > 0.4) == solved


@pytest.mark.parametrize("cls", [PPO, DQN])
def test_the_score_is_the_exploiters_and_both_policies_are_saved(cls, tmp_path):
    cut = {"max_episode_steps": 7}  # every return is then equal, so the explorer begins at once
    agent = cls(envs("CartPole-v1", **cut), "auto", log_dir=tmp_path).learn(2048)
    assert {"episode/return", "episode/explorer_return", "policy/explorer_share"} <= read_curves(
        tmp_path
    ).keys()
    assert list(agent.collector.scores.recent) == agent.turns.history[-100:, 1].tolist()
    assert agent.get_policy().model is agent.exploiter.model
    agent.save(tmp_path / "agent.pt")
    loaded = cls.load(tmp_path / "agent.pt", envs("CartPole-v1"))
    torch.testing.assert_close(loaded.explorer.model.state_dict(), agent.explorer.model.state_dict())
    assert loaded.learn(1024).turns.steps == 3072
    assert cls.load(tmp_path / "agent.pt", envs("CartPole-v1"), beta=0.1).learn(16).explorer is None
    assert cls.load(tmp_path / "agent.pt").predict(np.zeros(4)) == agent.predict(np.zeros(4))


@pytest.mark.parametrize(
    "options",
    [{"recurrent": True}, {"network": "small"}, {"episodic_bonus": False}, {"normalize_values": False}],
)
def test_other_kinds_of_ppo_follow_up_a_find_too(options):
    agent = PPO(envs("explore/Corridor-v0", length=16, exit_reward=0.1), "auto", **options)
    assert agent.learn(24_000, lambda agent: (agent.episode_return or 0) > 0.5).episode_return > 0.5


@pytest.mark.parametrize("count", [1, 3, 16])
def test_the_explorer_gets_its_share_of_the_steps_however_short_the_exploiters_episodes(count):
    turns, lengths, explored = Turns(count, 1 / 16, Logger()), np.zeros(count), 0
    for _ in range(8000):
        explored += turns.exploring.mean()
        lengths += 1
        over = lengths >= np.where(turns.exploring, 50, 5)
        turns.add(np.zeros(count), np.ones(count, bool), over)
        lengths[over] = 0
    assert explored / 8000 == pytest.approx(1 / 16, abs=0.005)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, -1000)])
def test_the_share_is_small_while_the_exploiter_improves(scale, offset):
    times = np.arange(1.0, 1001)
    wobble = 1e-3 * np.sin(times)
    curves = times, 0 * times, times.clip(max=200) + wobble, 1.0 * (times == 900), wobble
    shares = [affordable_share(np.column_stack([times, scale * each + offset]), 1000) for each in curves]
    assert np.maximum(shares, 1 / 16).tolist() == [1 / 16, 7 / 8, 7 / 8, 3 / 4, 1 / 16]


@pytest.mark.parametrize("offset", [0, -3])
def test_the_share_is_small_from_the_first_success_until_the_exploiter_matches_it(offset):
    turns = Turns(16, 1 / 16, Logger())

    def share_after(episodes, explorers, exploiters):
        for _ in range(episodes):
            turns.add(np.where(turns.exploring, explorers, exploiters) + offset, *np.ones((2, 16), bool))
            turns.revise()
        return turns.share

    assert share_after(20, 0, 0) == 7 / 8
    assert share_after(1, 1, 0) == share_after(20, 0, 0) == 1 / 16
    assert share_after(300, 0, 1) == 7 / 8


def test_a_wrapped_auto_follows_the_rewards_as_the_agent_clips_them():
    def beta(scale):
        env = explore.wrap(envs("FrozenLake-v1", scale, desc=["SG"]), "auto")
        PPO(env, clip_reward=True).learn(64)
        return env.intrinsic.beta_now

    assert beta(50) == beta(1) != beta(0.5)


@pytest.mark.parametrize("cls", [PPO, DQN, DQNSIL])
def test_an_agents_inputs_are_the_same_whatever_the_unit_and_the_bounds(cls):
    def inputs(unit, bound):
        space = spaces.Box(-bound, bound, (4,))
        env = TransformObservation(gymnasium.make("CartPole-v1"), lambda obs: np.float32(unit) * obs, space)
        agent = cls(env, **{"rollout_steps": 256} if cls is PPO else {"learning_starts": 200}).learn(256)
        return agent.features(unit * np.float32([[0.1, 1, 0.1, 1]]))[0]

    for unit, bound in (1e-5, 500), (1e4, 1e5), (1, np.inf):
        assert 0.5 < inputs(unit, bound).abs().mean() < 5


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


def test_one_early_end_does_not_leave_an_endless_episode_to_one_policy():
    turns, explored = Turns(1, 1 / 16, Logger()), 0
    for step in range(20_000):
        explored += turns.exploring[0]
        turns.add(np.zeros(1), np.ones(1, bool), over=np.array([step == 0]))
        if step % 64 == 0:
            turns.revise()
    assert explored / 20_000 == pytest.approx(1 / 16, abs=0.01)


def test_stretches_are_forgotten_once_an_episode_has_ended():
    agent = PPO(gymnasium.vector.SyncVectorEnv([lambda: Idle(length=1400, reward=-1.0)] * 16), "auto").learn(
        16 * 1344
    )
    assert agent.turns.best == -256
    assert agent.learn(16 * 1472).turns.best == -1400


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_ppo_is_the_same_as_with_no_bonus_until_its_policy_has_settled(name):
    alone, with_auto = (PPO(envs(name), bonus).learn(6144).model for bonus in (None, "auto"))
    assert torch.equal(with_auto.actor.weight, alone.actor.weight)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, -1000)])
def test_a_policy_has_settled_if_it_stalls_or_is_lost_in_noise_or_its_episodes_are_alike(scale, offset):
    times = np.arange(1.0, 1001)
    noise = 1000 * np.sin(times)
    curves = times + noise, -times, noise, 0 * times, 10 * times.clip(max=200) + noise, times
    settled = [has_settled(np.column_stack([times, scale * each + offset]), 1000) for each in curves]
    assert settled == [False, False, True, True, True, True]
    assert not has_settled(np.column_stack([times, noise])[:200], 200)  # too few episodes to tell


@pytest.mark.parametrize(("length", "first_step"), [(1000, 1000), (10**9, 1344)])
def test_on_a_flat_task_the_explorer_begins_with_the_second_episodes_or_stretches(length, first_step):
    turns = Turns(16, 0, Logger())
    while not turns.exploring.any():
        turns.add(np.zeros(16), np.ones(16, bool), np.full(16, turns.steps // 16 + 1 == length))
        if turns.steps % 1024 == 0:
            turns.revise()
    assert (turns.steps // 16, turns.share) == (first_step, 7 / 8)


def test_the_share_of_an_explorer_that_has_just_begun_does_not_fall():
    turns, shares = Turns(16, 0, Logger()), []
    for exploiters in (0, 1, 2, 3):
        turns.add(exploiters * ~turns.exploring, *np.ones((2, 16), bool))
        turns.revise()
        shares.append(turns.share)
    assert shares == [7 / 8, 7 / 8, 7 / 8, 1 / 16]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, -1000)])
def test_the_explorer_is_ahead_only_by_more_than_luck(scale, offset):
    def is_ahead(successes, episodes):
        turns = Turns(1, 0, Logger())
        turns.history = np.full((32, 2), float(offset))
        turns.explored = offset + scale * (np.arange(episodes) < successes)
        return turns.is_explorer_ahead

    assert not any(is_ahead(successes, episodes) for successes in (0, 1) for episodes in range(33))
    assert [is_ahead(*each) for each in [(3, 32), (4, 32), (3, 3), (4, 4)]] == [False, True, False, True]


@pytest.mark.parametrize(("length", "rate"), [(10**9, 1e-3), (7, 2.5e-4)])
def test_an_exploiter_with_few_envs_takes_smaller_steps(length, rate):
    env = gymnasium.vector.SyncVectorEnv([lambda: Idle(length=length)] * 16, autoreset_mode="SameStep")
    assert PPO(env, "auto").learn(4096).optimiser.learning_rate == pytest.approx(rate, rel=0.1)


def test_following_up_a_find_resumes_where_it_was():
    def make():
        return envs("explore/Corridor-v0", length=16, exit_reward=0.1)

    agent = PPO(make(), "auto", normalize_values=False)
    agent.learn(24_000, lambda agent: agent.turns.follow_up() and len(agent.turns.explored))
    loaded = PPO.from_checkpoint(agent.checkpoint(), make())
    assert loaded.turns.follow_up()
    assert loaded.turns.explored.tolist() == agent.turns.explored.tolist() != []
    assert torch.equal(loaded.explorer._targets.variance, agent.explorer._targets.variance)


def test_a_windfall_of_the_explorers_does_not_spoil_the_exploiter():
    windfalls, worst = np.zeros(16), []

    def make(index):
        def paid(reward):
            reward, windfalls[index] = reward + windfalls[index], 0
            return reward

        return TransformReward(gymnasium.make("explore/Zone-v0"), paid)

    def watch(agent):
        worst.append(np.median(agent.turns.exploited[-8:]))

    makers = [functools.partial(make, index) for index in range(16)]
    agent = PPO(gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"), "auto").learn(30_000)
    windfalls[agent.exploring.argmax()] = 1000
    agent.learn(10_000, watch)
    assert agent.turns.best > 900
    assert min(worst) > -1  # random play scores −30


def test_pink_noise_is_standard_normal_and_holds_its_direction_within_an_episode():
    noise, rng, first = PinkNoise(2000, 2), np.random.default_rng(0), np.ones(2000, bool)
    draws = np.array([noise.draw(first & (step in (0, 101)), rng).ravel() for step in range(102)])
    assert draws[[0, 100]].std(axis=1) == pytest.approx(1, abs=0.04)
    kept = [np.mean((1 - 0.5 ** np.arange(10)) ** lag) for lag in (1, 100)]  # the octaves not yet redrawn
    assert np.corrcoef(draws[[0, 1, 100, 101]])[0, 1:] == pytest.approx([*kept, 0], abs=0.04)


def test_the_explorer_alone_acts_with_pink_noise():
    agent = PPO(envs("Pendulum-v1", scale=0), "auto", rollout_steps=100).learn(16 * 300)
    noise = (agent.rollout["actions"] - agent.rollout["outputs"])[..., 0]
    exploring = agent.rollout["exploring"].all(axis=0)
    changes = np.diff(noise, axis=0) ** 2
    assert changes[:, exploring].mean() < 0.7
    assert changes[:, ~exploring].mean() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("offset", [-10, 10])
def test_a_constant_in_every_reward_does_not_hide_a_treasure(offset):
    def make():
        return TransformReward(gymnasium.make("explore/DeepSea-v0", size=14), lambda reward: reward + offset)

    agent = PPO(gymnasium.vector.SyncVectorEnv([make] * 16), "auto").learn(50_000)
    scores = evaluate_policy(agent.get_policy(), envs("explore/DeepSea-v0", size=14), 16)
    assert scores["episode_return"] > 0.5
