import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits
from tests.twins import EagerPixelCNN

FRAME = spaces.Box(0, 255, (9, 7), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(20, 9, 7), dtype=np.uint8)


def test_a_pixels_logits_ignore_that_pixel_and_all_later_ones_even_after_training():
    bonus = explore.PixelCNN(FRAME, TWO, learning_rate=1e-3)
    bonus.observe(visits(FRAMES))
    network = bonus.models[0].network
    weights = network.named(bonus.models[0].learned[0])

    def outputs(levels):
        return network.forward(weights, network.patches(levels)).log_probs

    levels = torch.tensor(FRAMES[0] // 32).flatten()
    depends = torch.stack(
        [(outputs(levels + (torch.arange(63) == i)) != outputs(levels)).any(0) for i in range(63)]
    ).T
    assert not depends.triu().any()  # [output pixel, changed pixel]
    assert depends[31, [30, 24, 23, 25]].all()  # left, up, up-left and up-right of (4, 3)


def test_the_probabilities_of_all_frames_sum_to_one():
    bonus = explore.PixelCNN(spaces.Box(0, 255, (1, 2), np.uint8), TWO, layout="HW")
    every_frame = (32 * np.indices((8, 8)).reshape(2, 64).T[:, None]).astype(np.uint8)
    bonus.observe(visits(every_frame[:5]))
    assert np.exp(bonus.models[0].query(every_frame)[0]).sum() == pytest.approx(1, abs=1e-5)


def test_it_gives_the_decayed_gain_of_one_rmsprop_step_per_frame():
    bonus = explore.PixelCNN(FRAME, TWO, gain_decay=0.3)
    twin, frames = EagerPixelCNN(bonus.models[0], 9, 7, bonus.learning_rate), FRAMES[[0, 0, 1, 0, 2, 2]]
    gains = np.array([twin.gain(torch.tensor(frame // 32)) for frame in frames])
    expected = (1 / np.expm1(0.3 * gains / np.sqrt(np.arange(1, 7))) + 0.01) ** -0.5
    np.testing.assert_allclose(bonus.observe(visits(frames))[:, 0], expected, rtol=1e-3)


def test_a_familiar_frame_has_the_larger_pseudo_count():
    bonus, dark = explore.PixelCNN(FRAME, TWO), FRAMES[:1] // 8
    bonus.observe(visits(dark.repeat(300, axis=0)))
    familiar, novel = bonus.pseudo_count(np.concatenate([dark, 255 - dark]))
    assert familiar > 20 * novel


def test_the_approximation_learns_the_same_weights_and_nearly_the_same_gains():
    exact, approximate = (
        explore.PixelCNN(FRAME, TWO, learning_rate=1e-4, approximate=flag) for flag in (False, True)
    )
    np.testing.assert_allclose(approximate.observe(visits(FRAMES)), exact.observe(visits(FRAMES)), rtol=0.05)
    assert torch.equal(approximate.models[0].learned, exact.models[0].learned)
