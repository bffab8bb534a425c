import functools

import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.bonuses.registry import parse_formula
from tests.helpers import OBSERVATION_SPACES, TWO, visits

STATES = spaces.Discrete(5)


def test_products_bind_tighter_than_sums_and_numbers_are_weights():
    assert parse_formula("Count+ 2*1e+1 * e3b*RND + -.5*my.file:Bonus") == [
        (1, ["count"]),
        (20, ["e3b", "rnd"]),
        (-0.5, ["my.file:Bonus"]),
    ]


def test_a_formula_gives_what_its_parts_do():
    bonus = explore.make_bonus("0.5 * count + 2 * count * count", STATES, TWO)
    counts = np.array([1, 2, 1, 3])
    assert bonus.observe(visits([0, 0, 1, 0]))[:, 0] == pytest.approx(0.5 / counts**0.5 + 2 / counts)


def test_a_part_takes_the_options_under_its_name():
    bonus = explore.make_bonus("count + rnd", STATES, TWO, rnd={"width": 7}, count={"key": lambda obs: 0})
    count, rnd = bonus.parts
    bonus.observe(visits([0, 1, 2]))
    assert count.pseudo_count(np.array([4])) == 3
    assert rnd.parts[0].width == 7


def test_a_prediction_error_is_normalised_once():
    product, weighted = (explore.make_bonus(text, STATES, TWO) for text in ("e3b * rnd", "count + 2 * rnd"))
    assert product.normalize_by_default
    assert not product.normalized
    assert not weighted.normalize_by_default
    assert [part.normalized for part in weighted.parts] == [False, True]


@pytest.mark.parametrize("text", ["e3b * rnd", "count + 0.2 * noveld"])
def test_a_formula_keeps_the_laws(text):
    explore.check_bonus(
        functools.partial(explore.make_bonus, text, OBSERVATION_SPACES["dict"], TWO), new_process=False
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("count +", {}, "Cannot read"),
        ("2 * (count + rnd)", {}, "without brackets"),
        ("count + 3", {}, "Cannot read"),
        ("count * rdn", {}, "rnd"),
        ("count + rnd", {"width": 3}, "go under its name"),
        ("count + rnd", {"rnd": 3}, "must be a dict"),
    ],
)
def test_a_bad_formula_is_explained(text, options, message):
    with pytest.raises(explore.InputError, match=message):
        explore.make_bonus(text, STATES, TWO, **options)
