"""first-visit, e3b, ride, noveld and ngu, on worked values and against plain twins."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses.ngu import episodic_novelty
from tests.helpers import TWO

PLANE = spaces.Box(-10, 10, (2,))


def walk(points, first=None):
    """One env that passes through `points`."""
    points = np.array(points, np.float32)[:, None]
    first = np.arange(len(points) - 1) == 0 if first is None else np.array(first, bool)
    return explore.Transitions(points[:-1], np.zeros((len(first), 1), int), points[1:], first[:, None])


def on_the_plane(cls, **options):
    """The bonus with φ(s) = s."""
    bonus = cls(PLANE, TWO, width=2, device="cpu", **options)
    scale = 2**0.5 if cls is explore.E3B else 1  # it divides by the root of the width
    bonus.embed = lambda packed: scale * torch.as_tensor(to_plane(bonus, packed))
    return bonus


def to_plane(bonus, packed):
    zero, one = (bonus.embedding.pack(np.full((1, 2), value, np.float32))[0] for value in (0, 1))
    return (packed[0] - zero) / (one - zero)


def episodes(random, steps=60, envs=3):
    """Walks on a small grid, with episodes of different lengths and some invalid rows."""
    obs, next_obs = random.integers(3, size=(2, steps, envs, 2)).astype(np.float32)
    first, valid = random.random((steps, envs)) < 0.1, random.random((steps, envs)) < 0.9
    first[0], valid[0] = True, True
    first &= valid
    return explore.Transitions(obs, np.zeros((steps, envs), int), next_obs, first, valid)


def twin(steps, observe):
    """Calls pay(the episode's opening state, its successors so far, s, s′) for one row after another."""
    given = np.zeros(steps.first.shape)
    for env in range(given.shape[1]):
        for time in np.flatnonzero(steps.valid[:, env]):
            state, successor = steps.obs[time, env], steps.next_obs[time, env]
            if steps.first[time, env]:
                opening, earlier = state, []
            given[time, env] = observe(opening, earlier, state, successor)
            earlier.append(successor)
    return given


def times_seen(opening, earlier, successor):
    return sum((state == successor).all() for state in [opening, *earlier])


def test_first_visit_by_hand():
    steps = walk([[0, 0], [3, 4], [0, 0], [3.01, 4], [0, 0], [3, 4]], first=[1, 0, 0, 1, 0])
    assert explore.FirstVisit(PLANE, TWO).observe(steps)[:, 0].tolist() == [1, 0, 0, 1, 0]


def test_first_visit_agrees_with_its_twin():
    def observe(opening, earlier, state, successor):
        return times_seen(opening, earlier, successor) == 0

    steps = episodes(np.random.default_rng(6))
    np.testing.assert_array_equal(explore.FirstVisit(PLANE, TWO).observe(steps), twin(steps, observe))


def test_e3b_by_hand():
    given = on_the_plane(explore.E3B).observe(walk([[0, 0], [1, 0], [1, 0], [0, 2], [1, 0]]))
    assert given[:, 0] == pytest.approx([0, 1 / 1.1, 4 / 0.1, 1 / 2.1], rel=1e-5)


def test_e3b_gives_a_repeated_state_the_inverse_of_its_count():
    given = explore.E3B(PLANE, TWO).observe(walk([[0, 0], *[[3, 4]] * 4]))
    assert given[:, 0] == pytest.approx([0, 1 / 1.1, 1 / 2.1, 1 / 3.1], rel=1e-3)


def test_e3b_agrees_with_inverting_the_matrix_at_every_step():
    def observe(opening, earlier, state, successor):
        covariance = 0.1 * np.eye(2) + sum(np.outer(point, point) for point in earlier)
        return successor @ np.linalg.inv(covariance) @ successor if earlier else 0

    steps = episodes(np.random.default_rng(0))
    np.testing.assert_allclose(on_the_plane(explore.E3B).observe(steps), twin(steps, observe), 1e-4, 1e-5)


def test_ride_by_hand():
    given = on_the_plane(explore.RIDE).observe(walk([[0, 0], [3, 4], [0, 0], [3, 4], [3, 4]]))
    assert given[:, 0] == pytest.approx([5, 5 / 2**0.5, 5 / 2**0.5, 0], abs=1e-5)


def test_ride_agrees_with_its_twin():
    def observe(opening, earlier, state, successor):
        return np.linalg.norm(successor - state) / np.sqrt(1 + times_seen(opening, earlier, successor))

    steps = episodes(np.random.default_rng(1))
    np.testing.assert_allclose(on_the_plane(explore.RIDE).observe(steps), twin(steps, observe), 1e-4, 1e-5)


def test_episodic_counts_stay_right_when_old_episodes_are_dropped():
    bonus, random = on_the_plane(explore.RIDE), np.random.default_rng(2)

    def observe(opening, earlier, state, successor):
        return np.linalg.norm(successor - state) / np.sqrt(1 + times_seen(opening, earlier, successor))

    steps = episodes(random, steps=3000, envs=4)
    columns = steps.obs, steps.action, steps.next_obs, steps.first, steps.valid
    given = [
        bonus.observe(explore.Transitions(*(c[t : t + 50] for c in columns))) for t in range(0, 3000, 50)
    ]
    np.testing.assert_allclose(np.concatenate(given), twin(steps, observe), 1e-4, 1e-5)
    assert bonus.counts.table.size < 4096 < (twin(steps, lambda o, e, s, n: times_seen(o, e, n)) == 0).sum()


def test_noveld_by_hand():
    bonus = explore.NovelD(spaces.Discrete(4), TWO, width=4, device="cpu")
    lengths = torch.tensor([2.0, 3.0, 1.0, 4.0])  # of RND's error in each state
    networks = bonus.distillation
    networks.errors = lambda packed, keep=False: (
        lengths[networks.features.unpack(packed)[0].argmax(dim=1)] ** 2 / 4
    )
    states = np.array([0, 1, 2, 3, 1, 0])[:, None]
    given = bonus.observe(explore.Transitions(states[:-1], np.zeros((5, 1), int), states[1:]))
    assert given[:, 0] == pytest.approx([3 - 1, 0, 4 - 0.5, 0, 0])


def test_noveld_is_made_of_rnds_errors():
    bonus, rnd = (cls(PLANE, TWO, seed=3, device="cpu") for cls in (explore.NovelD, explore.RND))

    def length(state):
        return np.sqrt(rnd.width * rnd.score(walk([state, state]))[0, 0])

    def observe(opening, earlier, state, successor):
        return max(length(successor) - length(state) / 2, 0) * (times_seen(opening, earlier, successor) == 0)

    steps = episodes(np.random.default_rng(3), steps=30)
    np.testing.assert_allclose(bonus.observe(steps), twin(steps, observe), 1e-4, 1e-4)


def test_ngus_kernel_by_hand():
    inf = np.inf
    distances = np.array([[0, 0.008, 0, 0], [0.0081, inf, inf, inf], [inf] * 4])
    assert episodic_novelty(distances) == pytest.approx([1 / 2.001, 1 / (0.5**0.5 + 0.001), 1000])
    assert episodic_novelty(np.zeros((1, 64))) == 0


def test_ngu_agrees_with_sorting_every_distance():
    def observe(opening, earlier, state, successor):
        nearest = np.sort([np.square(successor - point).sum() for point in [opening, *earlier]])[:3]
        return 1 / (np.sqrt((1e-4 / (np.maximum(nearest - 0.008, 0) + 1e-4)).sum()) + 0.001)

    steps = episodes(np.random.default_rng(4))
    given = on_the_plane(explore.NGU, neighbours=3).observe(steps)
    np.testing.assert_allclose(given, twin(steps, observe), 1e-4)


def test_ngus_lifelong_factor_is_one_for_usual_states_and_capped_for_strange_ones():
    both, episodic = (on_the_plane(explore.NGU, largest_factor=factor) for factor in (5, 1))
    for bonus in both, episodic:
        for _ in range(20):
            bonus.observe(episodes(np.random.default_rng(5)))
            bonus.update()
    usual = episodes(np.random.default_rng(5))
    factors = both.observe(usual)[usual.valid] / episodic.observe(usual)[usual.valid]
    assert factors.min() == pytest.approx(1)
    assert factors.mean() < 1.5
    strange = walk([[0, 0], [-9, 9]])
    assert both.observe(strange) / episodic.observe(strange) == pytest.approx(5)


@pytest.mark.parametrize("name", ["first-visit", "e3b", "ride", "noveld", "ngu", "etd"])
def test_an_episodic_bonus_refuses_to_score(name):
    with pytest.raises(explore.InputError, match="episod"):
        explore.make_bonus(name, PLANE, TWO).score(walk([[0, 0], [1, 1]]))


@pytest.mark.parametrize(("shape", "weights"), [((3,), (10, 0.1)), ((1, 42, 42), (0.5, 0.8))])
def test_rides_losses_are_its_authors_and_both_reach_the_embedding(shape, weights):
    bonus = explore.RIDE(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    obs = np.random.default_rng(0).integers(256, size=(2, 1, 1, *shape), dtype=np.uint8)
    bonus.observe(explore.Transitions(obs[0], np.ones((1, 1), int), obs[1]))
    losses = bonus.losses(bonus.trainer.buffer.rows())
    before, after = bonus.embedding(bonus.embedding.pack(obs[:, 0, 0]))
    error = bonus.forward_model(torch.cat([before, torch.tensor([0.0, 1.0])])) - after
    log_chance = bonus.inverse_model.layers(torch.cat([before, after])).log_softmax(0)[1]
    expected = {"ride_forward": weights[0] * error.norm(), "ride_inverse": -weights[1] * log_chance}
    torch.testing.assert_close(losses, expected)
    encoder = list(bonus.embedding.network.parameters())
    for name, loss in losses.items():
        gradients = [torch.autograd.grad(each, encoder, retain_graph=True) for each in (loss, expected[name])]
        torch.testing.assert_close(*gradients)
