import copy

import numpy as np
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits

SPACE = spaces.Box(-np.inf, np.inf, (4,))


def test_gives_the_mean_squared_error_on_standardised_clipped_input():
    states = np.random.default_rng(0).normal(50, [1, 2, 3, 4], (700, 4)).astype(np.float32)
    bonus = explore.RND(SPACE, TWO)
    for part in np.split(states, [300]):
        bonus.observe(visits(part))
        bonus.update()
    queries = np.vstack([states[:3], [[0, 50, 50, 1000]]]).astype(np.float32)
    inputs = [torch.tensor(((queries - states.mean(0)) / states.std(0)).clip(-5, 5))]
    expected = (
        (bonus.distillation.predictor(inputs) - bonus.distillation.target(inputs))
        .square()
        .mean(dim=1)
        .detach()
    )
    np.testing.assert_allclose(bonus.score(visits(queries))[:, 0], expected, rtol=1e-3)


def test_training_fits_the_frozen_target_where_there_was_data_and_nowhere_else():
    states = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    bonus = explore.RND(SPACE, TWO)
    target = copy.deepcopy(bonus.distillation.target.state_dict())
    for _ in range(200):
        bonus.observe(visits(states[:4]))
        with torch.no_grad():  # as in most acting loops
            losses = bonus.update()
    scores = bonus.score(visits(states))[:, 0]
    assert 50 * scores[:4].max() < scores[4:].min()
    assert losses["rnd"] < scores[4:].min() / 50
    torch.testing.assert_close(bonus.distillation.target.state_dict(), target, rtol=0, atol=0)


def test_the_loss_is_the_error_that_is_given():
    states = np.random.default_rng(0).normal(3, 2, (50, 4)).astype(np.float32)
    bonus = explore.RND(SPACE, TWO, learning_rate=0)
    bonus.observe(visits(states))
    first_loss = bonus.update()["rnd"]  # on targets redone under the first statistics
    given = bonus.observe(visits(states))
    np.testing.assert_allclose([first_loss, bonus.update()["rnd"]], given.mean(), rtol=1e-5)
    assert bonus.update() == {}


def test_keeps_only_the_newest_rows():
    bonus = explore.RND(spaces.Discrete(20), TWO, buffer_size=5)
    for part in np.split(np.arange(20), [2, 4, 11, 18]):
        bonus.observe(visits(part))
    assert sorted(next(bonus.trainer.buffer.chunks(99))[0].tolist()) == [15, 16, 17, 18, 19]


def test_the_networks_for_whole_frames_are_those_of_the_paper():
    bonus = explore.RND(spaces.Box(0, 255, (4, 84, 84), np.uint8), TWO, side=84)
    convs = [(32, 1, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)]
    shapes = [
        [w.shape for w in net.parameters() if w.ndim > 1]
        for net in (bonus.distillation.target, bonus.distillation.predictor)
    ]
    assert shapes == [convs, [*convs, (512, 512), (512, 512)]]
