"""Every bonus, on every kind of space."""

import functools
import re

import pytest

import explore
from explore.bonuses.registry import BONUSES
from explore.checks import sample_transitions
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES

NAMES = list(BONUSES)
ONE_IMAGE_ONLY = ("pixelcnn", "bass")
IMAGES = ("stack", "colour last", "colour first, float", "small grey")


def builder(name, observations="vector", actions="discrete", **options):
    if name in ONE_IMAGE_ONLY and observations == "dict":
        options["keys"] = ["view"]
    spaces = OBSERVATION_SPACES[observations], ACTION_SPACES[actions]
    return functools.partial(explore.make_bonus, name, *spaces, **options)


@pytest.mark.parametrize("observations", OBSERVATION_SPACES)
@pytest.mark.parametrize("name", NAMES)
def test_observation_spaces(name, observations):
    if name in ONE_IMAGE_ONLY and observations not in IMAGES:
        space = OBSERVATION_SPACES[observations]
        with pytest.raises(explore.InputError, match=re.escape(f"{name} takes one image, not {space}")):
            explore.make_bonus(name, space, ACTION_SPACES["discrete"])
    else:
        explore.check_bonus(builder(name, observations), new_process=False)


@pytest.mark.parametrize("actions", ACTION_SPACES)
@pytest.mark.parametrize("name", NAMES)
def test_action_spaces(name, actions):
    options = {"state_action": True} if name in ("count", "simhash") else {}
    if name == "empowerment" and actions != "discrete":
        with pytest.raises(explore.InputError, match=re.escape(f"not {ACTION_SPACES[actions]}")):
            builder(name, "dict", actions)()
    else:
        explore.check_bonus(builder(name, "dict", actions, **options), new_process=False)


@pytest.mark.parametrize("name", NAMES)
def test_state_continues_in_a_new_process(name):
    explore.check_bonus(builder(name, "dict"))


@pytest.mark.parametrize("name", NAMES)
def test_state_carries_everything_that_the_seed_chose(name, tmp_path):
    saved, loaded = builder(name, "dict", seed=1)(), builder(name, "dict", seed=2)()
    steps = sample_transitions(saved)
    saved.observe(steps)
    explore.save_state(saved.state_dict(), tmp_path / "bonus.pt")
    loaded.load_state_dict(explore.load_state(tmp_path / "bonus.pt"))
    assert saved.update() == loaded.update()
    assert (saved.observe(steps) == loaded.observe(steps)).all()
