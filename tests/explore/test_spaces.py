import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.spaces import Codec, Features
from explore.spaces.images import resize
from tests.helpers import TWO, visits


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
        (pixels(4, 7, 7, 3), "Codes"),
        (pixels(7, 7, 12), "Codes"),
        (pixels(3, 7, 7), "Codes"),
        (pixels(4, 128), "Numbers"),
        (pixels(8, 128), "Numbers"),
        (spaces.Box(0, 1, (50, 50), np.uint8), "Numbers"),
        (spaces.Box(-np.inf, np.inf, (32, 32)), "Numbers"),
    ],
)
def test_how_a_box_is_read(space, kind):
    assert Codec(space).describe() == [f"{kind}{space.shape}"]


@pytest.mark.parametrize(
    ("source", "target"),
    [((84, 84), (42, 42)), ((84, 84), (7, 7)), ((9, 6), (3, 2)), ((210, 160), (42, 42)), ((9, 5), (4, 5))],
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


@pytest.mark.parametrize(("axis", "layout"), [(3, "HW(SC)"), (1, "(SC)HW")])
def test_colour_frames_stacked_in_one_axis_read_as_any_other_colour_stack(axis, layout):
    stacks = np.random.default_rng(0).integers(256, size=(2, 4, 3, 30, 30), dtype=np.uint8)
    joined = np.moveaxis(stacks.reshape(2, 12, 30, 30), 1, axis)
    for newest in (True, False):
        [frames] = features(pixels(*joined.shape[1:]), joined, newest=newest)
        assert torch.equal(frames, features(pixels(4, 3, 30, 30), stacks, newest=newest)[0])
    assert Codec(pixels(*joined.shape[1:])).images[0].layout == layout


def test_rgba_is_read_by_its_colours_and_a_stack_of_four_by_its_last_frame():
    images = np.random.default_rng(0).integers(256, size=(2, 30, 30, 4), dtype=np.uint8)
    images[0, ..., 3] = 255
    [frames] = features(pixels(30, 30, 4), images, newest=True)
    assert torch.equal(frames[:1], features(pixels(30, 30, 3), images[:1, ..., :3], newest=True)[0])
    assert torch.equal(frames[1:], features(pixels(30, 30), images[1:, ..., 3], newest=True)[0])


@pytest.mark.parametrize(
    ("declared", "held"), [((0, 1), 255), ((-1, 1), 255), ((0, 255), 1), ((0, 255), 255)]
)
def test_float_frames_are_read_in_the_range_that_they_hold(declared, held):
    image = np.random.default_rng(0).integers(256, size=(2, 16, 16), dtype=np.uint8)
    [frames] = features(spaces.Box(*declared, (16, 16)), image * (held / 255))
    assert torch.equal(frames, features(pixels(16, 16), image)[0])


def levels(space, obs, **options):
    """The grey levels that counts see."""
    return (255 * features(space, obs, newest=True, **options)[0]).round().int() // 32


@pytest.mark.parametrize(
    ("side", "values"), [(9, b" #.>@"), (9, range(8)), (40, range(8)), (40, range(0, 32, 4))]
)
def test_characters_codes_and_dark_frames_get_a_grey_level_each(side, values):
    frame = np.resize(np.array(list(values), np.uint8), (1, side, side))
    assert len(levels(pixels(side, side), frame).unique()) == len(values)
    assert len(levels(pixels(side, side), frame, layout="HW").unique()) <= 2


@pytest.mark.parametrize("bounds", [(0, 1), (-50, 50), (-np.inf, np.inf)])
def test_a_camera_of_floats_is_an_image_whatever_its_bounds(bounds):
    frame = np.linspace(-2, 2, 40 * 40, dtype=np.float32).reshape(1, 40, 40, 1).repeat(3, axis=3)
    assert levels(spaces.Box(*bounds, (40, 40, 3)), frame).flatten().bincount().tolist() == pytest.approx(
        [200] * 8, abs=5
    )


@pytest.mark.parametrize(("shift", "sees_the_first_plane"), [(1, False), (3, False), (4, True)])
def test_planes_that_do_not_move_on_as_a_stack_are_all_seen(shift, sees_the_first_plane):
    planes = np.random.default_rng(0).integers(256, size=(1, 1, 8, 40, 40), dtype=np.uint8)
    before, after = planes[:, :, :4], planes[:, :, shift : shift + 4]
    bonus, loaded = (explore.SimHash(pixels(4, 40, 40), TWO) for _ in range(2))
    for _ in range(2):
        bonus.observe(explore.Transitions(before, [[0]], after))
    loaded.load_state_dict(bonus.state_dict())
    other = after[0].copy()
    other[0, 0, :20] = 0
    assert loaded.pseudo_count(after[0]).item() > 0
    assert (loaded.pseudo_count(other).item() == 0) == sees_the_first_plane


def test_a_small_colour_stack_is_still_an_image_to_those_that_take_nothing_else():
    assert explore.BASS(pixels(7, 7, 12), TWO).observations.describe() == ["HW(SC)(7, 7, 12)"]
    assert explore.PixelCNN(pixels(7, 7, 12), TWO).observations.describe() == ["HW(SC)(7, 7, 12)"]


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Box(0, 9, (1,)), [1.0, 2.0, 1.0]),
        (spaces.Discrete(3), [[1], [2], [1]]),
        (spaces.Box(0, 9, (2, 1)), [[0, 1], [0, 2], [0, 1]]),
        (spaces.Box(0, 1, (1,), np.int32), [[10], [20], [10]]),
    ],
)
def test_axes_of_length_one_and_a_boxs_bounds_are_not_insisted_on(space, values):
    assert explore.Count(space, TWO).observe(visits(values))[:, 0] ** -2 == pytest.approx([1, 1, 2])


def test_text_inside_a_tuple_is_left_out_too():
    space = spaces.Dict(task=spaces.Tuple([spaces.Text(5), spaces.Discrete(4)]))
    with pytest.warns(UserWarning, match=r"Leaving out 'task'\[0\]"):
        bonus = explore.Count(space, TWO)
    given = bonus.observe(visits({"task": (["a", "b", "c"], [1, 2, 1])}))
    assert given[:, 0] ** -2 == pytest.approx([1, 1, 2])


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
        (pixels(9, 9, 4), {"layout": "HW(SC)"}, "three planes a frame"),
        (pixels(9, 9), {"reading": 8}, "reading must be a whole number from 1 to 7"),
        (pixels(9, 9), {"layout": "HWC"}, "names 3 axes"),
    ],
)
def test_bad_choices_are_refused(space, options, message):
    with pytest.raises(explore.InputError, match=message):
        Codec(space, **options)
