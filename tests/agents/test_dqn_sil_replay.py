import numpy as np
import pytest
from gymnasium import spaces

from explore_agents import DQNSIL
from explore_agents.dqn_sil.replay import Successes
from tests.agents.test_dqn_sil import NEVER, SMALL, RewardsAtTheEnd
from tests.helpers import Chain, Constant, Idle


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


@pytest.mark.parametrize(("length", "imitated"), [(200, 200), (201, 1), (230, 30)])
def test_the_actions_of_a_policy_that_ran_out_of_patience_are_not_imitated(length, imitated):
    agent = DQNSIL(RewardsAtTheEnd(length=length), patience=200, learning_starts=NEVER).learn(20 * length)
    tried = agent.replay.records["on_policy"][: 20 * length].reshape(20, length).sum(axis=1)
    kept = [steps for _, steps, _ in agent.sampler.successes.latest[1, 1]]
    assert set(zip(tried, kept, strict=True)) == {(0, length), (200, imitated), (length, length)}


def test_a_reward_becomes_routine_at_its_48th_success():
    successes = Successes(1)
    for number in range(48):
        assert not successes.are_routine(np.arange(3)).any()
        successes.add(np.array([number]), np.ones(1), np.ones(1, int), np.zeros(1, bool))
    assert successes.are_routine(np.arange(3)).tolist() == [False, True, False]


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


@pytest.mark.parametrize(("rescore", "novel"), [(True, False), (False, True)])
def test_a_step_is_novel_in_replay_only_while_the_bonus_still_finds_it_so(rescore, novel):
    agent = DQNSIL(Chain(), "count", rescore_bonus=rescore, learning_starts=NEVER).learn(300)
    first_visits = agent.replay.sequences(np.array([0]), 3)
    agent.add_targets(first_visits)
    assert (agent.sampler.priorities[np.arange(3)].min() > 1) == novel


@pytest.mark.parametrize(("replay", "size"), [(False, 400), (True, 1000)])
def test_only_steps_that_replay_holds_are_learned_from_after_a_load(replay, size, recwarn):
    saved = DQNSIL(Idle(reward=1.0), "count", replay_size=400, **SMALL).learn(500).checkpoint(replay=replay)
    agent = DQNSIL.from_checkpoint(saved, Idle(reward=1.0), replay_size=size).learn(40)
    ring = agent.replay.ring
    drawn = [*agent.replay.numbers(agent.sampler.draw(500, 1).slots).ravel(), *agent.sampler.successful(500)]
    assert ring.start <= min(drawn) <= max(drawn) < ring.end
    assert np.isfinite(agent.logger.latest["loss/q"])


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
