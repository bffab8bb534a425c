"""re3, disagreement and cfn."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits

PLANE = spaces.Box(-np.inf, np.inf, (2,))


def points(values):
    return visits(np.array(values, np.float32))


def test_re3_by_hand():
    bonus = explore.RE3(spaces.Box(-20, 20, (2,)), TWO, neighbours=2)  # so distances are in units of 20
    assert not bonus.observe(points([[0, 0], [3, 4], [6, 8]])).any()
    bonus.update()
    assert bonus.score(points([[0, 0], [3, 4], [9, 12]]))[:, 0] == pytest.approx(np.log([1.25, 1.25, 1.5]))


def test_re3_finds_the_neighbours_that_sorting_does_among_its_newest_states():
    random = np.random.default_rng(0)
    bonus, seen = (
        explore.RE3(spaces.Box(-10, 10, (2,)), TWO, memory_size=100),
        random.normal(3, 1, (3, 70, 2)),
    )
    for chunk in seen:
        bonus.observe(points(chunk))
        bonus.update()
    queries = np.concatenate([random.normal(3, 1, (50, 2)), seen[-1]])
    distances = np.linalg.norm(queries[:, None] - seen.reshape(-1, 2)[-100:], axis=2)
    expected = np.log1p(np.sort(distances)[:, 2] / 10)
    np.testing.assert_allclose(bonus.score(points(queries))[:, 0], expected, atol=1e-5)


def test_disagreement_by_hand():
    bonus = explore.Disagreement(PLANE, TWO, models=3, device="cpu")
    with torch.no_grad():
        bonus.ensemble.weights[-1].zero_()
        bonus.ensemble.biases[-1][:, 0] = torch.tensor([[0.0, 1], [3, 1], [6, 1]])
    assert bonus.score(points([[1, 2]])) == pytest.approx((6 + 0) / 2)


def test_disagreement_fades_on_noise_and_not_on_what_was_never_tried():
    bonus, random = explore.Disagreement(spaces.Discrete(8), TWO, epochs=20), np.random.default_rng(0)
    television = explore.Transitions(*np.array([[[0, 7]], [[0, 1]], [[1, 1]]]))
    before = bonus.score(television)[0]
    for _ in range(20):
        zeros = np.zeros((256, 1), int)
        bonus.observe(explore.Transitions(zeros, zeros, random.integers(7, size=(256, 1))))
        loss = bonus.update()["disagreement_forward"]
    noisy, untried = bonus.score(television)[0]
    assert loss > 0.5
    assert noisy < 0.05 * before[0]
    assert noisy < 0.05 * untried


def test_cfn_by_hand():
    bonus = explore.CFN(PLANE, TWO, coins=2, device="cpu")
    bonus.network = lambda inputs: torch.tensor([[0.1, -0.2]])
    bonus.prior = lambda inputs: torch.tensor([[0.0, 0.9]])
    assert bonus.score(points([[1, 2]])) == pytest.approx(np.sqrt((0.1**2 + 0.7**2) / 2))


def test_cfn_comes_near_one_over_the_root_of_the_count():
    counts = np.repeat([1, 4, 16, 64], 8)
    bonus = explore.CFN(spaces.Discrete(32), TWO, coins=64, prioritised=0, epochs=400)
    bonus.observe(visits(np.repeat(np.arange(32), counts)))
    bonus.update()
    given = bonus.score(visits(np.arange(32))).reshape(4, 8).mean(axis=1)
    assert given == pytest.approx([1, 1 / 2, 1 / 4, 1 / 8], rel=0.2)
