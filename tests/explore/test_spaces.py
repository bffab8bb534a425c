import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.spaces import Codec, Features
from explore.spaces.images import resize
from tests.helpers import TWO


def features(space, obs, layout=None, **options):
    return Features(Codec(space, layout=layout), torch.device("cpu"), **options)(obs)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (pixels(84, 84), "HW"),
        (pixels(210, 160, 3), "HWC"),
        (pixels(3, 64, 64), "CHW"),
        (pixels(4, 84, 84), "SHW"),
        (pixels(84, 84, 4), "HWS"),
        (pixels(84, 84, 1), "HWS"),
        (pixels(4, 84, 84, 3), "SHWC"),
        (spaces.Box(0, 1, (3, 32, 32)), "CHW"),
        (pixels(7, 7, 3), "Codes"),
        (pixels(4, 128), "Numbers"),
        (spaces.Box(0, 1, (50, 50), np.uint8), "Numbers"),
        (spaces.Box(-np.inf, np.inf, (32, 32)), "Numbers"),
    ],
)
def test_how_a_box_is_read(space, kind):
    assert Codec(space).describe() == [f"{kind}{space.shape}"]


@pytest.mark.parametrize(
    ("source", "target"), [((84, 84), (42, 42)), ((210, 160), (42, 42)), ((9, 5), (4, 5))]
)
def test_resize_is_the_rounded_mean_over_each_pixels_area(source, target, two_threads):
    frames = np.random.default_rng(0).integers(
        256, size=(1 if source[0] > 99 else 100, 2, *source), dtype=np.uint8
    )
    sums = frames.astype(np.int32)
    for axis, (old, new) in enumerate(zip(source, target, strict=True), start=2):
        sums = np.add.reduceat(sums.repeat(new, axis), np.arange(new) * old, axis)
    expected = np.floor(sums / np.prod(source) + 0.5)
    np.testing.assert_array_equal(resize(torch.tensor(frames), *target), expected)


def test_colour_becomes_the_same_grey_in_any_order_and_dtype():
    image = np.zeros((1, 30, 30, 3), np.uint8)
    image[0, 0, :3] = 255 * np.eye(3)
    [last] = features(pixels(30, 30, 3), image, newest=True)
    [first] = features(spaces.Box(0, 1, (3, 30, 30)), image.transpose(0, 3, 1, 2) / 255, newest=True)
    assert (255 * last[0, 0, 0, :3]).round().tolist() == [76, 150, 29]
    assert torch.equal(first, last)


def test_layout_turns_three_colours_into_a_stack():
    stack = np.arange(3, dtype=np.uint8).repeat(64).reshape(1, 3, 8, 8) * 51
    [newest] = features(pixels(3, 8, 8), stack, layout="SHW", newest=True)
    assert newest.unique().tolist() == [pytest.approx(0.4)]


def test_categories_are_one_hot_from_their_start_and_bounded_numbers_are_scaled():
    box = spaces.Box(np.array([-4, 0, -np.inf]), np.array([0, 10, np.inf]), dtype=np.float64)
    space = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 3], start=[1, -1]), box])
    [vector] = features(space, ([6], [[2, -1]], [[-1, 5, 7]]))
    assert vector.tolist() == [[0, 1, 0, 0, 1, 1, 0, 0, 0.5, 0.5, 7]]


def test_category_codes_are_not_divided_by_255():
    grids = np.ones((2, 7, 7, 3), np.uint8)
    grids[1, 3, 3, 0] = 2
    [vectors] = features(pixels(7, 7, 3), grids)
    assert (vectors[0] - vectors[1]).abs().sum() == 2


def test_text_is_left_out_with_one_warning_unless_keys_choose():
    space = spaces.Dict(mission=spaces.Text(9), note=spaces.Text(9), at=TWO, speed=TWO)
    with pytest.warns(UserWarning, match="'mission', 'note'") as caught:
        explore.Normalized(explore.RND(space, TWO))
    assert len(caught) == 1
    assert [leaf.path for leaf in Codec(space, keys=["speed"]).leaves] == [("speed",)]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (spaces.Dict(image=TWO), {"keys": ["imag"]}, "Did you mean 'image'"),
        (spaces.Dict(image=TWO), {"layout": {"imag": "HW"}}, "Did you mean 'image'"),
        (spaces.Dict(text=spaces.Text(3)), {"keys": ["text"]}, "Text"),
        (spaces.Dict(text=spaces.Text(3)), {}, "no array"),
        (TWO, {"keys": ["image"]}, "Dict"),
        (TWO, {"layout": "HW"}, "two or more axes"),
        (pixels(9, 9), {"layout": "XY"}, "Choices: vector, codes"),
        (pixels(9, 9), {"layout": "HWC"}, "names 3 axes"),
        (spaces.Box(-np.inf, np.inf, (9, 9)), {"layout": "HW"}, "finite bounds"),
    ],
)
def test_bad_choices_are_refused(space, options, message):
    with pytest.raises(explore.InputError, match=message):
        Codec(space, **options)
