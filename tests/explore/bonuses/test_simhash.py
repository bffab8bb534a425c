import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO, visits

STACK = spaces.Box(0, 255, (4, 84, 84), np.uint8)


def bits_of(bonus, obs):
    return np.unpackbits(bonus.state_keys(obs), axis=1)


def test_an_images_code_is_the_sign_of_a_projection_of_the_centred_newest_frame(freeway_stacks):
    bonus = explore.SimHash(STACK, TWO, downscale=42)
    frames = np.floor(freeway_stacks[:, -1].reshape(-1, 42, 2, 42, 2).mean(axis=(2, 4)) + 0.5).astype(int)
    normals = bonus.planes[0].normals.numpy().astype(int)
    assert normals.shape == (1764, 256)
    assert normals.std() / 16 == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(
        bits_of(bonus, freeway_stacks), (2 * frames.reshape(-1, 1764) - 255) @ normals > 0
    )


def test_the_share_of_differing_bits_is_the_angle_over_pi():
    bonus = explore.SimHash(spaces.Box(-1, 1, (2,)), TWO, bits=4096)
    first, second = bits_of(bonus, np.array([[1.0, 0.0], [0.0, 1.0]]))
    assert np.mean(first != second) == pytest.approx(
        1 / 3, abs=0.025
    )  # (1, 0, 1) and (0, 1, 1) are 60° apart


def test_near_states_share_a_count_and_those_on_one_ray_do_not():
    bonus = explore.SimHash(spaces.Box(-1, 1, (2,)), TWO)
    given = bonus.observe(visits([[0.2, 0.2], [0.2, 0.20001], [0.9, 0.9]]))[:, 0]
    np.testing.assert_allclose(given, [1, 0.5**0.5, 1], rtol=1e-6)


def test_an_image_does_not_drown_a_vector_beside_it():
    bonus = explore.SimHash(spaces.Dict(image=STACK, key=TWO), TWO)
    given = bonus.observe(visits({"image": np.zeros((2, 4, 84, 84), np.uint8), "key": np.array([0, 1])}))
    assert given[:, 0].tolist() == [1, 1]


def test_an_encoder_decides_what_is_hashed():
    encoder = torch.nn.Linear(2, 1, bias=False)
    encoder.weight.data = torch.tensor([[1.0, 0.0]])
    bonus = explore.SimHash(spaces.Box(-1, 1, (2,)), TWO, encoder=encoder)
    bonus.observe(visits([[0.5, -1.0], [0.5, 1.0]]))
    assert bonus.pseudo_count([[0.5, 0.0], [-0.5, 1.0]]).tolist() == [2, 0]
    assert encoder.weight.requires_grad
