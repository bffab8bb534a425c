"""A bonus is the same under any of its caller's torch modes, and follows its own seed."""

import contextlib
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses.registry import BONUSES
from explore.checks.sampling import map_fields, sample_transitions
from explore.core.arrays import to_numpy
from explore.models import precision
from tests.helpers import OBSERVATION_SPACES, TWO

PLANE = spaces.Box(-1, 1, (2,))


class Learns:
    """A mixin, whose methods are not defined in any subclass of Bonus."""

    def update(self):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            loss = self.error(*self.kept).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"forward": loss.item()}


class Forward(Learns, explore.Bonus):
    """Written with no thought for modes or seeds, and with private names that a base class might use."""

    tensors, stateful = True, ("model", "optimiser")

    def __init__(self, observation_space, action_space, bf16=False, **common):
        self._build()
        super().__init__(observation_space, action_space, **common)
        self.bf16, self._warm_up, self.draws = bf16, 100, (random.random(), np.random.rand())  # noqa: NPY002

    def _build(self):
        self.model = torch.nn.Linear(2, 2)
        self.optimiser = torch.optim.SGD(self.model.parameters(), 0.3, momentum=0.5)

    def error(self, obs, next_obs):
        return (self.model(obs) - next_obs).square().mean(dim=1)

    def reward(self, batch):
        return self.error(batch.obs, batch.next_obs)

    def visit(self, batch):
        self.kept = batch.obs.clone(), batch.next_obs.clone()
        return self.reward(batch)


@contextlib.contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def every_mode():
    with float64(), torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        yield
        assert torch.is_inference_mode_enabled()
        assert torch.is_autocast_enabled("cpu")
        assert not torch.is_grad_enabled()


def life(name, space, mode=contextlib.nullcontext, **options):
    """Everything that a bonus answers as it is built, trained, saved and loaded under `mode`."""
    with mode():
        bonus, heir = (explore.make_bonus(name, space, TWO, seed=seed, **options) for seed in (1, 2))
        steps = map_fields(torch.tensor, sample_transitions(bonus, steps=2, envs=2))
        answers = [bonus.observe(steps)]
        bonus.update()
        heir.load_state_dict(bonus.state_dict())
        for _ in range(2):
            answers += [heir.observe(steps), list(heir.update().values())]
        answers += [] if heir.episodic else [heir.score(steps)]
        answers += [heir.pseudo_count(map_fields(lambda a: a[0], steps).obs)] if heir.counts_states else []
    return np.concatenate([to_numpy(answer).ravel() for answer in answers])


@pytest.mark.parametrize("name", BONUSES)
def test_a_built_in_bonus_ignores_its_callers_modes(name):
    space = OBSERVATION_SPACES["small grey" if name in ("bass", "pixelcnn") else "dict"]
    np.testing.assert_array_equal(life(name, space, every_mode), life(name, space))


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16), float64]
)
@pytest.mark.parametrize("bf16", [False, True])
def test_a_users_bonus_ignores_each_mode(mode, bf16):
    np.testing.assert_allclose(life(Forward, PLANE, mode, bf16=bf16), life(Forward, PLANE, bf16=bf16))


@pytest.mark.parametrize("enabled", [True, False])
def test_a_callers_autocast_block_does_not_hold_on_to_a_bf16_bonuss_weights(enabled, monkeypatch):
    monkeypatch.setattr(precision, "has_bf16", lambda device: True)
    inside = life("rnd", PLANE, lambda: torch.autocast("cpu", enabled=enabled), precision="bf16")
    np.testing.assert_array_equal(inside, life("rnd", PLANE, precision="bf16"))


def test_an_encoder_made_in_other_modes_is_trained():
    with every_mode():
        encoder = torch.nn.Linear(2, 3)
    assert np.isfinite(life("icm", PLANE, encoder=encoder)).all()


def test_seed_fixes_what_a_users_constructor_draws_and_leaves_the_globals_alone():
    def globals_now():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = globals_now()
    drawn = [
        (*b.draws, b.model.weight[0, 0].item()) for b in (Forward(PLANE, TWO, seed=s) for s in (3, 3, 4))
    ]
    assert drawn[0] == drawn[1]
    assert not set(drawn[0]) & set(drawn[2])
    assert globals_now() == before
