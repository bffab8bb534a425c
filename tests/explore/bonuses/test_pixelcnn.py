import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits

FRAME = spaces.Box(0, 255, (9, 7), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(20, 9, 7), dtype=np.uint8)


def test_a_pixels_logits_ignore_that_pixel_and_all_later_ones_even_after_training():
    bonus = explore.PixelCNN(FRAME, TWO, learning_rate=1e-3)
    bonus.observe(visits(FRAMES))
    model = bonus.models[0]
    levels = torch.tensor(FRAMES[:1, None] // 32).float()
    jacobian = torch.autograd.functional.jacobian(lambda x: model.logits(model.weights, x), levels)
    depends = jacobian.reshape(8, 63, 63).abs().sum(dim=0) > 0  # [output pixel, input pixel]
    assert not depends.triu().any()
    assert depends[31, [30, 24, 23, 25]].all()  # left, up, up-left and up-right of (4, 3)


def test_the_probabilities_of_all_frames_sum_to_one():
    bonus = explore.PixelCNN(spaces.Box(0, 255, (1, 2), np.uint8), TWO, layout="HW")
    every_frame = (32 * np.indices((8, 8)).reshape(2, 64).T[:, None]).astype(np.uint8)
    bonus.observe(visits(every_frame[:5]))
    assert np.exp(bonus.models[0].query(every_frame)[0]).sum() == pytest.approx(1, abs=1e-5)


def test_it_pays_the_decayed_gain_of_one_rmsprop_step_per_frame():
    bonus = explore.PixelCNN(FRAME, TWO, gain_decay=0.3)
    model = bonus.models[0]
    weights, used = model.weights.clone().requires_grad_(), model.mask
    mean_square, velocity, expected = 1.0, 0.0, []

    def log_prob(frame):
        levels = torch.tensor(frame // 32)[None]
        return model.logits(weights, levels[None].float()).log_softmax(1).gather(1, levels[None].long()).sum()

    for n, frame in enumerate(FRAMES[[0, 0, 1, 0]], start=1):
        before = log_prob(frame)
        gradient = torch.autograd.grad(-before, weights)[0] * used
        mean_square = 0.95 * mean_square + 0.05 * gradient**2
        velocity = 0.9 * velocity + 1e-4 * gradient / (mean_square + 1e-4).sqrt()
        weights.data -= velocity
        gain = 0.3 / n**0.5 * (log_prob(frame) - before).item()
        expected.append((1 / np.expm1(gain) + 0.01) ** -0.5)
    np.testing.assert_allclose(bonus.observe(visits(FRAMES[[0, 0, 1, 0]]))[:, 0], expected, rtol=1e-3)


def test_a_familiar_frame_has_the_larger_pseudo_count():
    bonus, dark = explore.PixelCNN(FRAME, TWO), FRAMES[:1] // 8
    bonus.observe(visits(dark.repeat(300, axis=0)))
    familiar, novel = bonus.pseudo_count(np.concatenate([dark, 255 - dark]))
    assert familiar > 20 * novel
