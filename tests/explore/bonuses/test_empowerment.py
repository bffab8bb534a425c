import numpy as np
import pytest

import explore
from explore_envs.rooms import Rooms


@pytest.mark.parametrize(
    ("channel", "bits", "weights"),
    [
        ([[0.9, 0.1], [0.1, 0.9]], 0.531004, [0.5, 0.5]),
        ([[1, 0], [0.5, 0.5]], 0.321928, [0.6, 0.4]),
        ([[1, 0], [1, 0], [0, 1]], 1, [0.25, 0.25, 0.5]),
    ],
)
def test_channel_capacities(channel, bits, weights):
    nats, found = explore.channel_capacity(channel)
    assert nats / np.log(2) == pytest.approx(bits, abs=1e-6)
    assert found == pytest.approx(weights, abs=1e-4)


def test_a_deterministic_world_gives_the_log_of_the_reachable_states_and_noise_less():
    rooms = Rooms(7)
    reachable = (np.linalg.matrix_power(rooms.transitions.sum(axis=1), 3) > 0).sum(axis=1)
    np.testing.assert_allclose(explore.exact_empowerment(rooms.transitions, 3), np.log(reachable))
    assert (
        explore.exact_empowerment(Rooms(5, slip=0.3).transitions, 1)
        < explore.exact_empowerment(Rooms(5).transitions, 1) - 0.1
    ).all()


def test_a_table_that_is_no_model_is_refused():
    with pytest.raises(explore.InputError, match=r"transitions\[1, 0\] must be probabilities"):
        explore.exact_empowerment([[[1, 0]], [[0.5, 0.6]]], 1)


def test_the_variational_bonus_comes_near_the_exact_value():
    rooms, random = Rooms(7), np.random.default_rng(0)
    bonus = explore.Empowerment(
        rooms.observation_space, rooms.action_space, horizon=2, hidden=64, epochs=100, learning_rate=3e-3
    )
    for _ in range(12):
        states, actions = random.integers([len(rooms.cells), 5], size=(256, 1, 2)).transpose(2, 0, 1)
        successors = rooms.transitions[states, actions].argmax(axis=-1)
        bonus.observe(explore.Transitions(rooms.cells[states], actions, rooms.cells[successors]))
        bonus.update()
    everywhere = rooms.cells[:, None]
    learned = bonus.score(explore.Transitions(everywhere, np.zeros((len(everywhere), 1), int), everywhere))[
        :, 0
    ]
    exact = explore.exact_empowerment(rooms.transitions, 2)
    assert np.abs(learned - exact).mean() < 0.1 < np.abs(exact - exact.mean()).mean()
    assert np.corrcoef(learned, exact)[0, 1] > 0.9
