"""The coverage count that no bonus has a say in."""

import numpy as np
import pytest
from gymnasium import spaces

from explore.logs.coverage import Coverage
from explore.logs.distinct import DistinctObservations
from explore.logs.logger import Logger
from explore.spaces import Codec
from explore_agents import PPO
from tests.helpers import OBSERVATION_SPACES, Idle, last_picture, read_curves


def count(space, rows):
    distinct = DistinctObservations(space)
    distinct.add([np.asarray(rows, space.dtype)])
    return distinct.count()


def test_whole_numbers_are_counted_exactly_and_then_estimated():
    space = spaces.Discrete(10**6)
    assert count(space, np.arange(6000) % 3000) == 3000
    assert count(space, np.arange(200_000)) == pytest.approx(200_000, rel=0.05)


def test_floats_are_counted_in_sixteen_bins():
    assert count(spaces.Box(0, 1, (1,)), np.linspace(0, 1, 1000)[:, None]) == 16


def test_one_hot_floats_stay_apart():
    assert count(spaces.Box(0, 1, (100,)), np.eye(100)) == 100


def test_frames_ignore_faint_noise_and_see_a_move():
    frames = np.random.default_rng(0).integers(8, 12, (6, 1, 84, 84))
    frames[:3, :, :14, :14] += 200
    frames[3:, :, 14:28, :14] += 200
    assert count(spaces.Box(0, 255, (1, 84, 84), np.uint8), frames) == 2


@pytest.mark.parametrize("name", ["vector", "ram", "colour last", "codes", "dict", "tuple"])
def test_the_curve_is_the_same_with_any_bonus(name, tmp_path):
    def curve(bonus):
        PPO(Idle(OBSERVATION_SPACES[name]), bonus, log_dir=tmp_path / bonus, epochs=1).learn(32)
        return read_curves(tmp_path / bonus)["coverage/observations"]

    assert curve("none") == curve("count")


@pytest.mark.parametrize(("high", "ratio"), [([8, 2], 4), ([800, 2], 1)])
def test_a_heat_map_keeps_its_proportions_unless_the_units_differ(high, ratio, tmp_path):
    logger = Logger(tmp_path)
    coverage = Coverage(Codec(spaces.Box(np.zeros(2, np.float32), np.float32(high))), logger)
    coverage.add(np.ones((1, 1, 2), np.float32), np.ones(1, bool), {})
    logger.write(1)
    unvisited = (last_picture(tmp_path, "coverage/visits") == 235).all(axis=2)
    width, height = (np.count_nonzero(unvisited.sum(axis=axis) > 50) for axis in (0, 1))
    assert width / height == pytest.approx(ratio, rel=0.05)


@pytest.mark.parametrize(("bound", "unit"), [(np.inf, 1), (1000, 1), (np.inf, 1e-4)])
def test_a_walker_far_from_the_origin_is_followed_whatever_the_bounds(bound, unit, tmp_path):
    coverage = Coverage(Codec(spaces.Box(-bound, bound, (2,), float)), logger := Logger(tmp_path))
    random, found = np.random.default_rng(0), []
    for reach in 1, 40:
        for _ in range(128):
            coverage.add(unit * (20 + random.uniform(0, reach, (1, 16, 2))), np.ones(16, bool), {})
        logger.write(len(found))
        found.append([logger.latest[f"coverage/{name}"] for name in ("observations", "cells")])
    assert found[0] == [64, 64]  # asinh(±1) spans 8 bins, and 8 of the map's 40
    assert min(found[1]) > 128
    assert coverage.visits.sum() == 4096
