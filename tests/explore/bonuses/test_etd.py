"""etd's distance, its pairs and its loss, and that it learns to ignore noise."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses.etd import geometric_gaps, temporal_distances
from explore_agents import PPO
from explore_agents.core.environments import make_vector_env
from tests.explore.bonuses.test_episodic import episodes, on_the_plane, twin, walk
from tests.helpers import TWO


def test_the_distance_by_hand_and_that_it_depends_on_direction():
    points = torch.tensor([[0.0, 0, 0, 0], [2, -1, 3, 4], [-1, -2, 0, 0]])
    assert temporal_distances(points, points).tolist() == [[0, 6, 2], [7, 0, 8], [0, 5, 0]]


def test_the_bonus_is_the_distance_from_the_nearest_earlier_state():
    given = on_the_plane(explore.ETD).observe(walk([[0, 0], [0, 2], [-3, 2], [5, 2], [0, 0], [-4, -1]]))
    assert given[:, 0] == pytest.approx([2, 3, 0, 0, 4], abs=1e-5)


def test_the_bonus_uses_the_distance_that_is_trained():
    def observe(opening, earlier, state, successor):
        origins = torch.tensor(np.array([opening, *earlier]))
        return temporal_distances(origins, torch.tensor(successor[None])).min()

    steps = episodes(np.random.default_rng(7))
    np.testing.assert_allclose(on_the_plane(explore.ETD).observe(steps), twin(steps, observe), atol=1e-5)


def test_gaps_are_geometric_up_to_the_end_of_the_episode():
    rng = np.random.default_rng(0)
    shares = np.bincount(geometric_gaps(np.full(20_000, 3), 0.5, rng)) / 20_000
    assert shares == pytest.approx([0, 4 / 7, 2 / 7, 1 / 7], abs=0.01)
    assert geometric_gaps(np.array([0, 1]), 0.5, rng).tolist() == [0, 1]


def test_pairs_go_forward_within_one_episode_of_the_first_envs_after_the_pool_wraps():
    bonus = explore.ETD(spaces.Box(0, 1000, (2,), np.int64), TWO, pool_size=500, device="cpu")
    time, env = np.mgrid[:401, :3]
    states = np.stack([time, env], axis=-1)
    for rows in np.split(np.arange(400), [70, 400 - 60]):  # the second part overflows the buffer too
        steps = states[rows], np.zeros((len(rows), 3), int), states[rows + 1], time[rows] % 40 == 0
        bonus.observe(explore.Transitions(*steps))
        [earlier, later] = next(bonus.minibatches())[0].chunk(2)
        bonus.trainer.buffer.clear()
        assert set(earlier[:, 1].tolist()) == {0, 1}
        assert torch.equal(earlier[:, 1], later[:, 1])
        assert torch.equal((earlier[:, 0] - 1) // 40, (later[:, 0] - 1) // 40)
        is_last = (earlier[:, 0] % 40 == 0) | (earlier[:, 0] == rows[-1] + 1)
        assert torch.equal((later[:, 0] - earlier[:, 0]).sign(), (~is_last).to(later.dtype))


def test_the_loss_is_infonce_in_both_directions():
    bonus = explore.ETD(spaces.Discrete(6), TWO, device="cpu")
    states = bonus.embedding.pack(np.arange(6))
    origins, goals = bonus.embedding(states).chunk(2)
    logits = torch.stack([bonus.potential(goals)[:, 0] - row for row in temporal_distances(origins, goals)])
    each_way = [torch.nn.functional.cross_entropy(each, torch.arange(3)) for each in (logits, logits.T)]
    torch.testing.assert_close(bonus.losses(states)["etd"], sum(each_way) / 2)


@pytest.mark.parametrize(("learning_rate", "solved"), [(1e-3, True), (0, False), (None, False)])
def test_a_learned_distance_leads_through_noise_where_a_random_one_and_no_bonus_do_not(learning_rate, solved):
    env = make_vector_env("explore/NoisyTV-v0", 16, {"always_on": True})
    bonus = (
        {}
        if learning_rate is None
        else {"bonus": "etd", "beta": 0.1, "bonus_options": {"learning_rate": learning_rate}}
    )
    agent = PPO(env, device="cpu", **bonus).learn(32_000)
    assert (agent.episode_return > 0.5) == solved
