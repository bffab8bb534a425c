"""Building, calling and saving a bonus, with good input and bad."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses import registry
from tests.helpers import TWO, Constant, visits

PLANE = spaces.Box(-1, 1, (2,))
FRAME = spaces.Box(0, 255, (8, 8), np.uint8)


@pytest.mark.parametrize(
    ("name", "space", "options", "message"),
    [
        ("ctss", PLANE, {}, "Did you mean 'cts'.*count.*rnd"),
        ("simhash", PLANE, {"bit": 3}, "SimHash option 'bit'.*Did you mean 'bits'.*seed"),
        ("simhash", PLANE, {"bits": 0}, "bits must be a whole number from 1"),
        ("rnd", PLANE, {"learning_rate": float("nan")}, "learning_rate must be a finite number"),
        ("rnd", PLANE, {"encoder": torch.nn.Linear(3, 1)}, "encoder must map a batch of Box"),
        ("rnd", spaces.Discrete(10**9), {}, r"Discrete\(1000000000\) would be"),
        ("rnd", PLANE, {"width": 20_000}, "400,040,000 weights, and the limit is 250,000,000"),
        ("rnd", PLANE, {"epochs": 1e9}, "epochs must be a whole number from 1 to 10000"),
        ("rnd", PLANE, {"learning_rate": 10**400}, "learning_rate must be a finite number"),
        ("icm", PLANE, {"width": 1e12}, "width must be"),
        ("e3b", PLANE, {"width": 5000}, "from 2 to 4096"),
        ("cfn", PLANE, {"batch_size": 1e12}, "batch_size must be"),
        ("vime", PLANE, {"samples": 1e9}, "samples must be"),
        ("empowerment", PLANE, {"horizon": 1e6}, "horizon must be"),
        ("disagreement", PLANE, {"models": 1000, "hidden": 60_000}, "Lower models or hidden"),
        ("simhash", spaces.Discrete(10**5), {"bits": 4096}, "Lower bits"),
        ("count", PLANE, {"state_action": "false"}, "true or false"),
        ("count", PLANE, {"device": "gpu"}, "Choices: auto, cpu"),
        ("count", PLANE, {"device": "cuda:99"}, "is not there"),
        ("count", spaces.Text(5), {}, "Text.* is not supported. Supported: Box"),
        ("count", spaces.Sequence(TWO), {}, "Sequence"),
        ("nowhere:Bonus", PLANE, {}, "Cannot import 'nowhere'"),
    ],
)
def test_bad_construction_names_the_cause(name, space, options, message):
    with pytest.raises(explore.InputError, match=message):
        explore.make_bonus(name, space, TWO, **options)


@pytest.mark.parametrize(
    ("space", "steps", "message"),
    [
        (PLANE, visits([[0, 0], [np.nan, 0]]), r"NaN or infinity in row \[1, 0\]"),
        (PLANE, visits([[0, 0, 0]]), r"shape \(1, 1, 3\), but \(1, 1, 2\)"),
        (PLANE, explore.Transitions(np.zeros((3, 2)), np.zeros(3), np.zeros((3, 2))), r"start with \[T, N\]"),
        (PLANE, visits([[0, 0]], actions=[2]), r"action holds a value outside Discrete\(2\)"),
        (spaces.Discrete(3, start=5), visits([0]), "obs holds a value outside"),
        (FRAME, visits(np.full((1, 8, 8), 0.5)), "outside Box"),
        (spaces.Dict(a=TWO, b=TWO), visits({"a": [0]}), r"obs\['b'\] is missing"),
        (TWO, visits(["left"]), "not numbers"),
    ],
)
def test_bad_steps_name_the_cause_and_change_nothing(space, steps, message):
    bonus = explore.Count(space, TWO)
    with pytest.raises(explore.InputError, match=message):
        bonus.observe(steps)
    assert bonus.counter.table.size == 0


@pytest.mark.parametrize("name", registry.BONUSES)
def test_a_batch_with_no_valid_row_gives_nothing(name):
    frames = np.zeros((1, 2, 8, 8), np.uint8)
    bonus = explore.make_bonus(name, FRAME, TWO)
    assert bonus.observe(explore.Transitions(frames, [[0, 0]], frames, valid=[[False, False]])).tolist() == [
        [0, 0]
    ]
    assert bonus.update() == {}


def test_read_only_and_reversed_arrays_are_taken():
    frames = np.random.default_rng(0).integers(256, size=(3, 8, 8), dtype=np.uint8)[:, ::-1]
    frames.flags.writeable = False
    given = [explore.RND(FRAME, TWO).observe(visits(array)) for array in (frames, frames.copy())]
    np.testing.assert_array_equal(*given)


def test_a_users_class_is_found_by_name_or_reference(monkeypatch):
    monkeypatch.setattr(registry, "BONUSES", dict(registry.BONUSES))
    explore.register_bonus("Mine", Constant)
    for name in ("MINE", "tests.helpers:Constant", Constant):
        assert type(explore.make_bonus(name, PLANE, TWO, seed=3)) is Constant
    with pytest.raises(explore.InputError, match="taken"):
        explore.register_bonus("cts", Constant)


def test_a_state_that_does_not_fit_is_refused_whole():
    bonus = explore.RND(PLANE, TWO)
    before = bonus.score(visits([[0.5, 0.5]]))
    narrow = explore.RND(PLANE, TWO, width=8)
    narrow.observe(visits([[0.1, 0.2], [0.3, 0.1]]))
    narrow.update()
    for other, message in ((explore.Count(PLANE, TWO), "bonus = Count"), (narrow, "does not fit")):
        with pytest.raises(explore.InputError, match=message):
            bonus.load_state_dict(other.state_dict())
    assert bonus.score(visits([[0.5, 0.5]])) == before


def test_state_files_refuse_damage_code_and_later_formats(tmp_path):
    path = tmp_path / "state.pt"
    explore.save_state({"value": 1}, path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(explore.InputError, match="damaged"):
        explore.load_state(path)
    torch.save({"format": "explore-state", "version": 1, "state": {"code": Constant}}, path)
    with pytest.raises(explore.InputError, match="not an explore state file"):
        explore.load_state(path)
    torch.save({"format": "explore-state", "version": 99}, path)
    with pytest.raises(explore.InputError, match="version 99"):
        explore.load_state(path)
