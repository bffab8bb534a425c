import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits
from tests.twins import EagerPixelCNN

FRAME = spaces.Box(0, 255, (9, 7), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(20, 9, 7), dtype=np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (4, 13), (19, 8)])
def test_the_kernel_scores_and_learns_as_masked_convolutions_do(shape):
    """Most frames differ from the one before in one pixel, so that rescoring reuses some rows and not others."""
    bonus, rng = (
        explore.PixelCNN(spaces.Box(0, 255, shape, np.uint8), TWO, layout="HW"),
        np.random.default_rng(0),
    )
    [model], frames = (
        bonus.counter.models,
        rng.integers(256, size=shape, dtype=np.uint8)[None].repeat(8, axis=0),
    )
    for step in range(1, 7):
        frames[step:, rng.integers(shape[0]), rng.integers(shape[1])] ^= 128
    twin, expected = EagerPixelCNN(model, *shape, bonus.learning_rate), []
    for levels in torch.tensor(frames // 32):
        expected.append([twin.log_prob(levels).item(), twin.gain(levels)])
    before, after = model.learn(frames)
    np.testing.assert_allclose(np.stack([before, after - before], axis=1), expected, rtol=1e-4, atol=1e-4)


def test_two_threads_give_exactly_what_one_does(freeway_stacks, two_threads):
    def rewards():
        space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
        return explore.PixelCNN(space, TWO).observe(visits(freeway_stacks[:8]))

    shared = rewards()
    torch.set_num_threads(1)
    np.testing.assert_array_equal(rewards(), shared)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (2, 2)])
def test_the_probabilities_of_all_frames_sum_to_one(shape):
    """They do only if no pixel's probability depends on itself or on a later one."""
    bonus = explore.PixelCNN(spaces.Box(0, 255, shape, np.uint8), TWO, layout="HW")
    every_frame = (32 * np.indices([8] * np.prod(shape))).T.reshape(-1, *shape).astype(np.uint8)
    bonus.observe(visits(every_frame[:5]))
    assert np.exp(bonus.counter.models[0].query(every_frame)[0]).sum() == pytest.approx(1, abs=1e-5)


def test_it_gives_the_decayed_gain_of_one_rmsprop_step_per_frame():
    bonus = explore.PixelCNN(FRAME, TWO, gain_decay=0.3)
    twin, frames = (
        EagerPixelCNN(bonus.counter.models[0], 9, 7, bonus.learning_rate),
        FRAMES[[0, 0, 1, 0, 2, 2]],
    )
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
    assert torch.equal(approximate.counter.models[0].learned, exact.counter.models[0].learned)
