import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
import explore_envs
from explore_agents import DQNSIL, evaluate, evaluate_policy, train
from explore_agents.dqn_sil import losses
from explore_agents.dqn_sil.acting import HeldActions, ReturnThenExplore
from explore_agents.dqn_sil.networks import Heads, LivesDisplay
from explore_agents.dqn_sil.replay import Successes
from tests.agents.test_agents import same_weights, vector
from tests.helpers import OBSERVATION_SPACES, Chain, Constant, Idle, RewardsPositiveAction, Spy, read_curves

NEVER = 10**9
SMALL = {"learning_starts": 8, "train_every": 4, "batch_size": 8, "sequence_steps": 4, "hidden": [16]}


def settings(**changes):
    return DQNSIL(Idle(), replay_size=1, **changes).settings


def test_novelty_is_the_excess_over_the_mean_whatever_the_unit():
    bonus = np.array([0.1, 0.2, 0.5, 9.0])
    np.testing.assert_allclose(losses.novelty(bonus, 0.2, 0.2), [0, 0, 1.5, 44])
    np.testing.assert_allclose(losses.novelty(bonus * 1e-4, 0.2e-4, 0.2e-4), [0, 0, 1.5, 44], atol=1e-9)


def test_advantage_learning_lowers_only_returns_below_the_best():
    assert losses.advantage_learning(
        np.array([1.0, 5]), np.array([4.0, 4]), np.array([2.0, 2]), 0.5
    ).tolist() == [0, 5]


@pytest.mark.parametrize(
    ("value", "advantages", "logits", "mask", "odds"),
    [
        (0.3, [0.05, 0, 0.025], [0, 0, 0], None, [0.5, -0.5, 0]),  # σ is 0.05
        (-0.3, [7.05, 7, 9], [0, 0, 9], [True, True, False], [0.5, -0.5, -np.inf]),
        (0, [1, -1, 0], [0, 0, 0], None, [1, -1, 0]),
        (1, [0, 0, 0], [2, 0, 0], None, [1.9, 0, 0]),
    ],
)
def test_the_policy_moves_towards_better_actions_and_otherwise_towards_random_play(
    value, advantages, logits, mask, odds
):
    heads = Heads(None, *(torch.tensor([each]).float() for each in (value, advantages, logits)), None)
    found = losses.improved_policy(heads, mask and np.array([mask]))
    np.testing.assert_allclose(found[0], np.exp(odds) / np.exp(odds).sum(), atol=1e-4)


class LosesALife(Chain):
    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"lives": 1 if obs[0] >= 2 else 2}


@pytest.mark.parametrize(
    ("env", "spare_lives", "q", "value"),
    [
        (Chain(), False, [5.25, 4.5, 3], [1.75, 1.5, 1]),
        (Chain(truncate=True), False, [6.25, 6.5, 7], [2.25, 2.5, 3]),
        (LosesALife(), False, [4.6875, 3.375, 3], [1.5625, 1.125, 1]),
        (LosesALife(), True, [5.25, 4.5, 3], [1.5625, 1.125, 1]),
    ],
)
def test_targets_bootstrap_at_a_time_limit_and_are_discounted_at_a_lost_life(env, spare_lives, q, value):
    discounts = {"gamma": 0.5, "bonus_gamma": 0.5, "life_discount": 0.25, "td_lambda": 1}
    agent = DQNSIL(env, learning_starts=NEVER, **discounts).learn(3)
    batch, ones = agent.replay.sequences(np.array([0]), 3), np.ones((3, 1))
    heads = Heads(
        torch.tensor([4.0, 4, 4, 8]).repeat(2, 1).T, torch.full((4,), 4.0), *torch.zeros(2, 4, 2), None
    )
    targets, surprise = losses.targets(
        batch, heads, 3 * ones, ones, np.full((3, 1), spare_lives), agent.settings
    )
    assert (targets["q"][:, 0].tolist(), targets["value"][:, 0].tolist()) == (q, value)
    assert surprise[:, 0].tolist() == [max(each - 4, 0) for each in q]


@pytest.mark.parametrize(
    ("episodes", "most_rewards", "spare"), [(47, 2, False), (48, 2, True), (48, 3, False)]
)
def test_lives_are_spare_only_after_the_furthest_reward_once_that_is_routine(episodes, most_rewards, spare):
    agent = DQNSIL(LosesALife(), learning_starts=NEVER, q_extrinsic_coef=0, td_lambda=0).learn(3 * episodes)
    agent.who_acts.most_rewards = most_rewards  # the life is lost with the second reward
    agent.target.head.bias.data.fill_(10)
    agent.add_targets(agent.replay.sequences(np.array([0]), 3))
    kept, lost, _ = agent._cache.ring.records["q"][:3]
    assert lost / kept == pytest.approx(1 if spare else 0.5)


def test_a_rare_reward_is_replayed_as_often_as_a_common_one():
    successes, random = Successes(1), np.random.default_rng(0)
    for number, reward in enumerate([0, 0, 0, -5, 3000, *[100] * 95]):
        successes.add(np.array([number]), np.array([reward]), np.ones(1, int), np.zeros(1, bool))
    ends, distances = successes.draw(1000, 0, random)
    assert 450 < (ends == 4).sum() < 550
    assert (set(distances[ends == 4]), set(distances[ends > 4])) == ({0, 1, 2, 3, 4}, {0})
    assert ends[ends > 4].min() == 100 - 48
    assert not len(successes.draw(9, 100, random)[0])


def play(successes, first_step, rewards, oldest=0):
    for count, reward in enumerate(rewards, 1):
        successes.add(
            np.array([first_step + count - 1]), np.array([reward]), np.array([count]), np.zeros(1, bool)
        )
    successes.end_episodes(np.ones(1, bool), oldest)


def test_the_way_to_an_equal_reward_is_kept_if_its_episode_earned_more():
    successes, random = Successes(1), np.random.default_rng(0)
    play(successes, 0, [300, 100])
    for number in range(2, 200):
        play(successes, number, [300])
    ends, _ = successes.draw(32_000, 0, random)
    # One of two kinds, one of its two groups, one of 16 stretches.
    assert (ends == 0).mean() == pytest.approx(1 / 64, rel=0.15)
    assert successes.draw(1000, 2, random)[0].min() == 200 - 48


def test_the_best_episodes_make_way_when_replay_has_dropped_them():
    successes = Successes(1)
    for number in range(0, 32, 2):
        play(successes, number, [1, 1])
    play(successes, 32, [1], oldest=32)
    for number in range(33, 83):  # these push it out of the latest, and are not ranked
        successes.add(np.array([number]), np.ones(1), np.ones(1, int), np.zeros(1, bool))
    assert (successes.draw(4000, 32, np.random.default_rng(0))[0] == 32).mean() == pytest.approx(
        0.5, abs=0.05
    )


@pytest.mark.parametrize(
    ("before", "length", "weight"),
    [(50, 60, 6 * 0.98**50), (140, 150, 15 * 0.98**140), (141, 10, 0.98**141), (300, 10, 0.98**150)],
)
def test_a_short_way_is_imitated_through_a_lost_life_and_a_long_one_after_it(before, length, weight):
    """Ten steps lead from a lost life to a reward, and ten more to another."""
    successes, number = Successes(1), 0
    for steps, reward in [(before, 0), (10, 1), (10, 1)]:
        for left in reversed(range(steps)):
            number, last = number + 1, np.array([left == 0])
            successes.add(np.array([number]), reward * last, np.ones(1, int), last & (reward == 0))
    ends, distances = successes.draw(50_000, 0, np.random.default_rng(0))
    first = ends == before + 10
    assert first.sum() / (~first).sum() == pytest.approx(weight, rel=0.1)
    assert (distances[first].max(), distances[~first].max()) == (length - 1, 9)


class RewardsAtTheEnd(Idle):
    def step(self, action):
        obs, _, terminated, *rest = super().step(action)
        return obs, float(terminated), terminated, *rest


@pytest.mark.parametrize(("length", "imitated"), [(200, 200), (201, 1), (230, 30)])
def test_the_actions_of_a_policy_that_ran_out_of_patience_are_not_imitated(length, imitated):
    agent = DQNSIL(RewardsAtTheEnd(length=length), patience=200, learning_starts=NEVER).learn(20 * length)
    tried = agent.replay.records["on_policy"][: 20 * length].reshape(20, length).sum(axis=1)
    kept = [steps for _, steps, _ in agent.sampler.successes.latest[1, 1]]
    assert set(zip(tried, kept, strict=True)) == {(0, length), (200, imitated), (length, length)}


class TwoDoors(gymnasium.Env):
    """Action 0 opens a near door, and 1 leads to a far one. Both pay 1, and the far one has more behind it."""

    observation_space, action_space = spaces.Discrete(32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        if self.position == 0 and action == 0:
            return 0, 1.0, True, False, {}
        self.position += 1
        return self.position, float(self.position in (4, 20)), self.position == 20, False, {}


def test_the_policy_takes_the_door_that_leads_further_though_discounting_favours_the_other():
    agent = DQNSIL(SyncVectorEnv([TwoDoors] * 32), "count", gamma=0.8).learn(12_000)
    assert agent.predict(np.zeros(500, int), deterministic=False).mean() > 0.85


def test_the_policy_learns_to_avoid_costs_though_it_has_no_success_to_imitate():
    agent = DQNSIL(gymnasium.make_vec("explore/Zone-v0", 32)).learn(16_000)
    assert not agent.sampler.successes.latest
    result = evaluate_policy(agent.get_policy(), gymnasium.make_vec("explore/Zone-v0", 16), 16)
    assert result["episode_return"] > -10  # random play scores −30


def test_a_reward_becomes_routine_at_its_48th_success():
    successes = Successes(1)
    for number in range(48):
        assert not successes.are_routine(np.arange(3)).any()
        successes.add(np.array([number]), np.ones(1), np.ones(1, int), np.zeros(1, bool))
    assert successes.are_routine(np.arange(3)).tolist() == [False, True, False]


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
    assert not stem_input(agent)[:, 1:].any()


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


class RewardsOneEpisode(Idle):
    steps = 0

    def step(self, action):
        obs, _, _, truncated, info = super().step(action)
        self.steps += 1
        return obs, float(self.steps == 30), self.steps % 3 == 0, truncated, info


def test_no_other_step_is_imitated_for_a_success_that_has_lost_its_frames():
    agent = DQNSIL(RewardsOneEpisode(), replay_size=1000, learning_starts=NEVER).learn(700)
    assert set(agent.sampler.successful(100)) == {27, 28, 29}
    agent.learn(200)  # short episodes use up frames before records
    assert agent.replay.ring.start == 0
    assert not len(agent.sampler.successful(100))


def test_games_return_to_every_count_of_rewards_and_mostly_the_highest():
    envs = 4000
    turns, everywhere = (
        ReturnThenExplore(envs, settings(patience=2), np.random.default_rng(0)),
        np.ones(envs, bool),
    )
    turns.start(everywhere)
    assert turns.on_policy(np.zeros(envs)).mean() == 0.25
    turns.most_rewards = 3
    turns.start(everywhere)
    shares = [turns.on_policy(np.full(envs, count)).mean() for count in range(4)]
    np.testing.assert_allclose(shares, [0.95, 0.9, 0.85, 0], atol=0.03)
    for _ in range(2):
        turns.note(np.zeros(envs), ~everywhere, ~everywhere, everywhere, np.zeros(envs))
    practising, others = np.split(turns.on_policy(np.zeros(envs)), [envs // 4])
    assert (practising.mean(), others.mean()) == (pytest.approx(0.95, abs=0.03), 0)
    turns.note(np.ones(envs), everywhere, ~everywhere, ~everywhere, np.zeros(envs))
    assert turns.on_policy(np.full(envs, 2)).all()  # a reward of the Q head's hands over to the policy


def test_random_actions_are_held_for_a_power_law_of_steps():
    envs, options = 4000, settings(epsilon=1, longest_hold=3)
    held, best = HeldActions(envs, 10**6, options, np.random.default_rng(0)), np.full(envs, -1)
    held.start(np.ones(envs, bool))
    actions = [held.choose(best, np.full(envs, step > 0)) for step in range(4)]
    one = 6 / np.pi**2
    np.testing.assert_allclose(
        [np.mean(a == actions[0]) for a in actions], [1, 1 - one, 1 - 1.25 * one, 0], atol=0.03
    )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_bonus_sees_each_true_step_once(mode):
    agent = DQNSIL(vector(Chain, mode), Spy, bonus_options={"per_reward": 1}, learning_starts=NEVER).learn(60)
    assert agent.steps == len(agent.bonus.seen) == 60
    assert set(agent.bonus.moves(0)) == {(0, 1, True), (1, 2, False), (2, 3, False)}
    assert agent.episode_return == 3


@pytest.mark.parametrize(
    ("mode", "moves"),
    [
        # The rest of an episode's last action is spent on the reset, or in the next episode.
        (AutoresetMode.NEXT_STEP, [(0, 2, 2, True), (2, 3, 1, False), (0, 2, 2, True)]),
        (AutoresetMode.SAME_STEP, [(0, 2, 2, True), (2, 3, 1, False), (1, 3, 2, True)]),
    ],
)
def test_a_held_action_is_one_step_that_stops_with_its_episode(mode, moves):
    env = SyncVectorEnv([Chain], autoreset_mode=mode)
    agent = DQNSIL(env, Spy, bonus_options={"per_reward": 1}, action_repeat=2, learning_starts=NEVER).learn(5)
    records = agent.replay.records[:3]
    states = (agent.replayed(records[name])[:, 0] for name in ("obs", "next_obs"))
    firsts = [first for *_, first in agent.bonus.moves(0)]
    assert list(zip(*states, records["extrinsic"], firsts, strict=True)) == moves


@pytest.mark.parametrize(("rescore", "novel"), [(True, False), (False, True)])
def test_a_step_is_novel_in_replay_only_while_the_bonus_still_finds_it_so(rescore, novel):
    agent = DQNSIL(Chain(), "count", rescore_bonus=rescore, learning_starts=NEVER).learn(300)
    first_visits = agent.replay.sequences(np.array([0]), 3)
    agent.add_targets(first_visits)
    assert (agent.sampler.priorities[np.arange(3)].min() > 1) == novel


@pytest.mark.parametrize("beta", [1, -1])
def test_the_bonus_steers_exploring_by_the_sign_of_its_coefficient(beta):
    options = SMALL | {"learning_rate": 0.01, "target_every": 50, "bonus_gamma": 0}
    agent = DQNSIL(vector(), RewardsPositiveAction, beta, **options).learn(600)
    records = agent.replay.records[400:600]
    share = records["action"][~records["on_policy"]].mean()
    assert share > 0.8 if beta > 0 else share < 0.2


def test_at_coefficient_zero_the_bonus_changes_no_weight():
    def trained(bonus, beta):
        return DQNSIL(vector(lambda: Idle(reward=1.0)), bonus, beta, **SMALL).learn(64)

    assert same_weights(trained("count", 0), trained(None, None))
    assert not same_weights(trained("count", 0.1), trained(None, None))


@pytest.mark.parametrize("space", OBSERVATION_SPACES)
def test_it_trains_on_every_observation_space(space):
    env = Idle(OBSERVATION_SPACES[space], spaces.Discrete(3, start=5), reward=1.0)
    agent = DQNSIL(env, "simhash", bonus_options={"per_reward": 2}, replay_size=20, **SMALL).learn(32)
    assert agent.logger.latest["loss/imitation"] > 0
    assert agent.predict(env.reset()[0]) in (5, 6, 7)


class Episodic(RewardsPositiveAction):
    episodic = True


@pytest.mark.parametrize("route", ["episodic", "wrapped", "object"])
def test_other_kinds_of_bonus_reach_the_q_head(route):
    env, bonus = {
        "episodic": (Idle(), Episodic),
        "wrapped": (explore.wrap(Idle(), RewardsPositiveAction), None),
        "object": (Idle(), RewardsPositiveAction(spaces.Discrete(3), spaces.Discrete(2))),
    }[route]
    assert DQNSIL(env, bonus, **SMALL).learn(40).logger.latest["loss/q"] > 0
    assert DQNSIL(Idle(), Constant, **SMALL).learn(40).logger.latest["loss/q"] == 0


def test_a_loaded_agent_has_the_whole_state_and_goes_on(tmp_path):
    def envs():
        return vector(lambda: Idle(reward=1.0))

    agent = DQNSIL(envs(), "count", replay_size=50, **SMALL).learn(80)
    agent.save(tmp_path / "agent.pt")
    loaded = DQNSIL.load(tmp_path / "agent.pt", envs())
    assert DQNSIL.load(tmp_path / "agent.pt").predict([0, 1, 2]).tolist() == agent.predict([0, 1, 2]).tolist()
    agent.restore(agent.checkpoint())  # opens new episodes, as loading does
    assert same_weights(agent.learn(80), loaded.learn(80))


@pytest.mark.parametrize(("replay", "size"), [(False, 400), (True, 1000)])
def test_only_steps_that_replay_holds_are_learned_from_after_a_load(replay, size, recwarn):
    saved = DQNSIL(Idle(reward=1.0), "count", replay_size=400, **SMALL).learn(500).checkpoint(replay=replay)
    agent = DQNSIL.from_checkpoint(saved, Idle(reward=1.0), replay_size=size).learn(40)
    ring = agent.replay.ring
    drawn = [*agent.replay.numbers(agent.sampler.draw(500, 1).slots).ravel(), *agent.sampler.successful(500)]
    assert ring.start <= min(drawn) <= max(drawn) < ring.end
    assert np.isfinite(agent.logger.latest["loss/q"])


def test_a_run_resumes_evaluates_and_is_filmed(tmp_path):
    config = {
        "env": "explore/DeepSea-v0",
        "agent": "dqn-sil",
        "bonus": "cts",
        "num_envs": 4,
        "agent_options": SMALL,
    }
    train(config, steps=40, out=tmp_path / "run")
    assert train(resume=tmp_path / "run", steps=80)["steps"] == 80
    assert evaluate(tmp_path / "run", 2, gif=tmp_path / "game.gif")["episode_length"] == 10
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")
    assert {"pseudo_count/mean", "loss/q", "policy/most_rewards"} <= read_curves(tmp_path / "run").keys()


@pytest.mark.parametrize(("options", "side"), [({}, 42), ({"side": 50}, 50)])
def test_a_run_records_the_bonus_options_that_the_agent_chose(tmp_path, options, side):
    config = {
        "env": "ALE/Freeway-v5",
        "num_envs": 2,
        "bonus": "rnd",
        "bonus_options": {"per_reward": 2, "width": 8, **options},
        "agent": "dqn-sil",
        "agent_options": {"replay_size": 2000},
        "steps": 64,
    }
    train(config, out=tmp_path / "run")
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["bonus_options"]["side"] == side
    assert evaluate(tmp_path / "run", 1, max_steps=4)["episode_length"] == 4


def test_on_atari_an_action_stores_one_small_frame():
    env = explore_envs.make_atari("ALE/Freeway-v5", 2)
    agent = DQNSIL(env, "cts", replay_size=1000, **SMALL).learn(80)
    [ring] = agent.replay.frames.rings
    assert (ring.end, ring.slots[0].shape) == (40 + 2 * 2, (1, 42, 42))
    assert agent.replay.nbytes < 2e6


class RewardsOnce(Idle):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward * (self.time == 1), *rest


@pytest.mark.parametrize("reward", [0, 1])
def test_a_game_that_has_scored_and_then_stalled_is_truncated(reward):
    env = vector(lambda: RewardsOnce(length=NEVER, reward=reward))
    agent = DQNSIL(env, stall_steps=2, learning_starts=NEVER).learn(200)
    records, games = agent.replay.records[:200], agent.collector.scores.episodes
    assert games == records["done"].sum()
    assert games > 10 if reward else games == 0
    assert not records["terminated"].any()


def test_a_quarter_of_the_envs_wait_for_a_reward_that_comes_long_after_patience_runs_out():
    env = vector(lambda: RewardsAtTheEnd(length=50))
    agent = DQNSIL(env, patience=5, stall_steps=2, learning_starts=NEVER).learn(4000)
    later = agent.replay.records[:4000].reshape(-1, 4)[50:]
    played_to_the_reward = (later["on_policy"] & later["terminated"]).sum(axis=0)
    assert played_to_the_reward[0] > 15
    assert not played_to_the_reward[1:].any()


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Idle(action_space=spaces.Box(0, 1)), {}, "Discrete action space, not Box"),
        (Idle(OBSERVATION_SPACES["stack"]), {"replay_size": 10**11}, r"needs [\d,.]+ GB, and"),
        (Idle(), {"bonus": "cts", "normalize": True}, "scales the bonus itself"),
    ],
)
def test_bad_input_is_named(env, arguments, message):
    with pytest.raises(explore.InputError, match=message):
        DQNSIL(env, **arguments)


@pytest.mark.parametrize(("bonus", "solved"), [("count", True), (None, False)])
def test_counts_solve_a_deep_sea_that_held_random_actions_do_not(bonus, solved):
    agent = DQNSIL(gymnasium.make_vec("explore/DeepSea-v0", 32, size=16), bonus).learn(32_000)
    env = gymnasium.make("explore/DeepSea-v0", size=16)
    obs, _ = env.reset()
    for _ in range(16):
        obs, reward, *_ = env.step(agent.predict(obs))
    assert (reward > 0.5) == solved


class Rooms(Idle):
    """Each step shows a room of the next brightness, with a dot that is never in the same place."""

    def __init__(self, brightness=(50,) * 4 + (200,) + (50,) * 5):
        super().__init__(spaces.Box(0, 255, (42, 42), np.uint8), length=len(brightness))
        self.brightness = brightness

    def step(self, action):
        _, *rest = super().step(action)
        frame = np.full((42, 42), self.brightness[self.time - 1], np.uint8)
        frame[tuple(self.np_random.integers(42, size=2))] = 255
        return frame, *rest


def test_a_room_is_as_rare_as_its_share_of_replay_says(tmp_path):
    agent = DQNSIL(Rooms(), Constant, learning_starts=NEVER, replay_size=2000).learn(1000)
    agent.save(tmp_path / "agent.pt")
    for each in (agent, DQNSIL.load(tmp_path / "agent.pt", Rooms(), bonus=Constant)):
        rarity = each.rarity(each.replay.records["next_obs"][3:5])
        np.testing.assert_allclose(rarity, np.array([0.9, 0.1]) ** -0.75, rtol=0.25)
    agent.learn(1000)
    priorities = agent.sampler.priorities[np.arange(1990, 2000)]
    assert np.flatnonzero(priorities > 1).tolist() == [4]  # though the bonus is the same everywhere


def test_a_room_is_less_rare_for_looking_like_a_common_one():
    brightness = np.array([50] * 5 + [75] + [200] * 4)
    agent = DQNSIL(Rooms(brightness), Constant, learning_starts=NEVER, replay_size=2000).learn(1000)
    squares = (brightness[:, None] - brightness) ** 2
    shares = np.exp(-squares / (0.04 * squares.mean())).mean(axis=1)
    assert shares[5] == pytest.approx(0.21, abs=0.01)  # twice the room's own share
    np.testing.assert_allclose(agent.rarity(agent.replay.records["next_obs"][:10]), shares**-0.75, rtol=0.15)


def test_replay_goes_back_to_where_a_return_was_a_surprise():
    agent = DQNSIL(Chain(), learning_starts=NEVER, bonus_gamma=0.5, td_lambda=1).learn(3)
    agent.add_targets(agent.replay.sequences(np.array([0]), 3))
    reward = 0.5 / agent.scales.largest_return
    expected = reward * np.array([1.75, 1.5, 1]) / 0.01 + 0.02
    np.testing.assert_allclose(agent.sampler.priorities[np.arange(3)], expected, rtol=1e-5)
