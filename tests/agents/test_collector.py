"""What agents are told of each step."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit, TransformReward, vector

import explore
import explore_envs
from explore.logs.logger import Logger
from explore_agents import evaluate_policy
from explore_agents.core.collector import Collector, Timers
from explore_agents.core.environments import agent_env
from tests.helpers import Chain, Constant, Idle


def collect(env, steps, **keywords):
    collector = Collector(env, 0, Logger(), Timers())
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


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_truncated_game_counts_as_it_stands(mode):
    collector, _ = collect(SyncVectorEnv([lambda: Lives([3, 2, 2, 2])] * 2, autoreset_mode=mode), 2)
    assert collector.truncate(np.array([True, False])).tolist() == [True, False]
    assert (collector.returns.tolist(), collector.decoder.first.tolist()) == ([0, 2], [True, False])
    step = collector.step(np.zeros(2, int))
    assert (step.life_lost.tolist(), step.score.tolist()) == ([True, False], [1, 3])
    assert list(collector.scores.recent) == [2, 3]


def test_truncating_restarts_one_atari_game_and_every_native_cartpole():
    games, _ = collect(explore_envs.make_atari("ALE/Freeway-v5", 2, threads=1), 3)
    assert games.truncate(np.array([False, True])).tolist() == [False, True]
    assert games.step(np.zeros(2, int)).info["episode_frame_number"].tolist() == [16, 4]
    poles, _ = collect(gymnasium.make_vec("CartPole-v1", 2), 3)
    assert poles.truncate(np.array([False, True])).tolist() == [True, True]
    assert list(poles.scores.recent) == [3, 3]


def shaped(env):
    return TransformReward(env, lambda reward: 3 * reward + 1)


def bonus(env, **settings):
    return explore.wrap(env, Constant, beta=0.5, **settings)


class TwoFrames(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        if any(first[2:4]):
            return first
        obs, reward, *rest = self.env.step(action)
        return obs, first[1] + reward, *rest


@pytest.mark.parametrize(
    ("make", "task", "bonuses"),
    [
        (lambda: bonus(Chain()), [1, 1, 1], [0.5] * 3),
        (lambda: shaped(bonus(Chain())), [5, 5, 5], [0.5] * 3),
        (lambda: shaped(bonus(Chain(), extrinsic_coef=0.5)), [7, 7, 7], [0.5] * 3),
        (lambda: shaped(bonus(Chain(), extrinsic_coef=0)), [1, 1, 1], [2.5] * 3),
        (lambda: TwoFrames(bonus(Chain())), [2, 1, 2], [1, 0.5, 1]),
        (lambda: RecordEpisodeStatistics(bonus(Chain())), [1, 1, 1], [0.5] * 3),
    ],
)
@pytest.mark.filterwarnings("error")
def test_wrappers_outside_the_bonus_change_what_is_learned_and_not_the_score(make, task, bonuses):
    collector, steps = collect(agent_env(make()), 3)
    assert [step.extrinsic_reward[0] for step in steps] == task
    assert [step.wrapped_bonus[0] for step in steps] == bonuses
    assert list(collector.scores.recent) == [3]


@pytest.mark.filterwarnings("error")
def test_a_wrapper_outside_a_bonus_in_another_process_is_honoured():
    env = AsyncVectorEnv([lambda: RecordEpisodeStatistics(shaped(bonus(Chain())))], autoreset_mode="SameStep")
    collector, steps = collect(env, 3)
    env.close()
    assert ([step.extrinsic_reward[0] for step in steps], list(collector.scores.recent)) == ([5] * 3, [3])


class EndsAtEachLife(gymnasium.Wrapper):
    """As the usual EpisodicLife wrapper does: it resets only once the game is over."""

    over = True

    def __init__(self, env, shows_lives=True):
        super().__init__(env)
        self.shows_lives = shows_lives

    def reset(self, **keywords):
        if self.over:
            self.obs, self.info = self.env.reset(**keywords)
        return self.obs, {"lives": self.info["lives"]} if self.shows_lives else {}

    def step(self, action):
        lives = self.info["lives"]
        self.obs, reward, self.over, _, self.info = self.env.step(action)
        info = {key: value for key, value in self.info.items() if self.shows_lives or key != "lives"}
        return self.obs, reward, self.over or self.info["lives"] < lives, False, info


def three_lives():
    return Lives([3, 2, 1, 0])


GAMES = {
    "lives": lambda: EndsAtEachLife(three_lives()),
    "lives under a recorder": lambda: RecordEpisodeStatistics(EndsAtEachLife(three_lives())),
    "shaped": lambda: shaped(RecordEpisodeStatistics(Chain(), stats_key="own")),
    "shaped lives": lambda: shaped(EndsAtEachLife(RecordEpisodeStatistics(three_lives()))),
    "unreported lives": lambda: shaped(EndsAtEachLife(RecordEpisodeStatistics(three_lives()), False)),
    "a bonus on shaped lives": lambda: bonus(shaped(EndsAtEachLife(RecordEpisodeStatistics(three_lives())))),
    "an outer time limit": lambda: TimeLimit(RecordEpisodeStatistics(Idle(reward=1.0)), 3),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("game", GAMES)
def test_the_score_is_the_whole_games_own(game, mode):
    collector, steps = collect(SyncVectorEnv([GAMES[game]] * 2, autoreset_mode=mode), 12)
    scores = [score for step in steps for score in step.game_score if not np.isnan(score)]
    assert scores == list(collector.scores.recent)
    assert set(scores) == {3}
    assert len(scores) == collector.steps // 3


def test_a_recorder_in_another_process_is_read():
    env = AsyncVectorEnv([GAMES["unreported lives"]], autoreset_mode="SameStep")
    assert list(collect(env, 6)[0].scores.recent) == [3, 3]
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_recorder_is_read_unless_it_has_lost_steps(mode):
    env = vector.RecordEpisodeStatistics(SyncVectorEnv([Chain, lambda: Chain(1)], autoreset_mode=mode))
    if mode is AutoresetMode.NEXT_STEP:  # with disabled autoreset, each partial reset zeroes all of its sums
        env = vector.ClipReward(env, 0, 0.5)
    assert list(collect(env, 3)[0].scores.recent) == [2, 3]


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


def clipped(env):
    return ClipReward(env, 0, 0.25)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        lambda: agent_env(clipped(Chain())),
        lambda: agent_env(RecordEpisodeStatistics(TwoFrames(shaped(clipped(Chain()))))),
        lambda: agent_env(bonus(clipped(Chain()))),
        lambda: vector.NormalizeReward(SyncVectorEnv([Chain])),
        lambda: vector.ClipReward(SyncVectorEnv([lambda: clipped(Chain())]), 0, 0.1),
    ],
)
def test_the_score_is_read_beneath_wrappers_that_change_rewards(make):
    env = make()
    for _ in range(2):  # a second collector shares what the first put there
        collector, steps = collect(env, 4)
        assert (collector.scores.mean, steps[0].extrinsic_reward[0] != 1) == (3, True)


def test_a_reward_wrapper_that_may_define_the_task_is_named_unless_it_was_registered():
    with pytest.warns(UserWarning, match="beneath TransformReward"):
        assert collect(agent_env(shaped(Chain())), 3)[0].scores.mean == 3
    registered = gymnasium.make(gymnasium.envs.registration.EnvSpec("Shaped-v0", lambda: shaped(Chain())))
    assert collect(agent_env(registered), 3)[0].scores.mean == 12


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: AsyncVectorEnv([lambda: clipped(Chain())]), "ClipReward changes"),
        (lambda: AsyncVectorEnv([lambda: Halved(Chain())]), "Halved changes"),
        (lambda: AsyncVectorEnv([lambda: TwoFrames(bonus(Chain()))]), "skips frames"),
        (lambda: gymnasium.make_vec("ALE/Pong-v5", 1, max_num_frames_per_episode=8), "clips its rewards"),
        (
            lambda: AtariVectorEnv("pong", 1, max_num_frames_per_episode=8, noop_max=0),
            "no reward has been above",
        ),
    ],
)
def test_a_score_that_cannot_be_known_is_not_given(make, cause):
    with closing(make()) as env, pytest.warns(UserWarning, match=f"no true score.*{cause}") as said:  # noqa: PT031
        scores = collect(env, 8)[0].scores
        assert (scores.episodes > 0, scores.mean, len(said)) == (True, None, 1)
        with pytest.raises(explore.InputError, match=cause):
            evaluate_policy(SimpleNamespace(act=lambda *_, **__: (np.zeros(1, int), None)), env, 1)


@pytest.mark.filterwarnings("error")
def test_unclipped_atari_is_taken_at_its_word():
    short = gymnasium.make_vec("ALE/Pong-v5", 1, max_num_frames_per_episode=8, reward_clipping=False)
    for env in (short, explore_envs.make_atari("ALE/Pong-v5", 1, max_episode_frames=8)):
        assert collect(env, 4)[0].scores.mean == 0
