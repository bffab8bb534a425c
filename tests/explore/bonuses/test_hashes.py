"""bass and ae-hash."""

import numpy as np
import pytest
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits


def test_bass_keys_are_the_binned_means_of_cells():
    frames = np.random.default_rng(0).integers(256, size=(3, 210, 160, 3), dtype=np.uint8)
    frames[0] = 255
    expected = [
        min(19, int(20 * int(cell.sum()) // (255 * cell.size)))
        for frame in frames
        for colour in range(3)
        for y in range(0, 210, 20)
        for x in range(0, 160, 20)
        for cell in [frame[y : y + 20, x : x + 20, colour]]
    ]
    bonus = explore.BASS(spaces.Box(0, 255, (210, 160, 3), np.uint8), TWO)
    assert bonus.state_keys(frames).ravel().tolist() == expected


def test_bass_ignores_a_change_within_a_cell_and_counts_one_across_cells():
    frames = np.zeros((3, 8, 8), np.uint8)
    frames[0, 0, 0] = frames[1, 3, 3] = frames[2, 4, 4] = 255
    bonus = explore.BASS(spaces.Box(0, 255, (8, 8), np.uint8), TWO, cell=4)
    assert bonus.observe(visits(frames))[:, 0] == pytest.approx([1, 0.5**0.5, 1])


def squares():
    """Nine frames, each with a bright square in its own place."""
    return np.kron(np.eye(9).reshape(9, 3, 3), np.full((4, 4), 255)).astype(np.uint8)


def test_ae_hash_learns_to_reconstruct_from_nearly_binary_codes_that_stay_apart():
    bonus = explore.AEHash(
        spaces.Box(0, 255, (12, 12), np.uint8),
        TWO,
        retrain_every=1,
        epochs=5,
        batch_size=32,
        learning_rate=3e-3,
    )
    history = []
    for _ in range(30):
        bonus.observe(visits(squares()))
        history.append(bonus.update())
    assert all(history[-1][loss] < history[0][loss] / 10 for loss in ("ae_reconstruction", "ae_binary"))
    assert len(np.unique(bonus.state_keys(squares()), axis=0)) == 9


def test_ae_hash_counts_exactly_between_retrainings_which_grow_rarer():
    bonus = explore.AEHash(spaces.Box(0, 255, (12, 12), np.uint8), TWO)
    assert bonus.observe(visits(squares()[[0, 1, 0, 0]]))[:, 0] == pytest.approx([1, 1, 2**-0.5, 3**-0.5])
    retrained = [bool(bonus.update())]
    for _ in range(7):
        bonus.observe(visits(squares()[:4]))
        retrained.append(bool(bonus.update()))
    assert np.flatnonzero(retrained).tolist() == [0, 1, 3, 7]
