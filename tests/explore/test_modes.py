"""A bonus is the same under any of its caller's torch modes, and follows its own seed."""

import contextlib
import functools
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from explore.bonuses.registry import BONUSES
from explore.checks import map_fields, sample_transitions
from explore.core.arrays import to_numpy
from explore.networks import layers
from tests.agents.test_networks import QUICK
from tests.helpers import OBSERVATION_SPACES, TWO, Idle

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
def default_device():
    """NumPy can read the meta device no more than a GPU."""
    torch.set_default_device("meta")
    try:
        yield
        assert torch.empty(0).is_meta
    finally:
        torch.set_default_device(None)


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
        steps = map_fields(
            lambda array: torch.tensor(array, device="cpu"), sample_transitions(bonus, steps=2, envs=2)
        )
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
    usual = life(name, space)
    np.testing.assert_array_equal(life(name, space, every_mode), usual)
    np.testing.assert_array_equal(life(name, space, default_device), usual)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.bfloat16),
        float64,
        default_device,
    ],
)
@pytest.mark.parametrize("bf16", [False, True])
def test_a_users_bonus_ignores_each_mode(mode, bf16):
    np.testing.assert_allclose(life(Forward, PLANE, mode, bf16=bf16), life(Forward, PLANE, bf16=bf16))


@pytest.mark.parametrize("enabled", [True, False])
def test_a_callers_autocast_block_does_not_hold_on_to_a_bf16_bonuss_weights(enabled, monkeypatch):
    monkeypatch.setattr(layers, "has_bf16", lambda device: True)
    inside = life("rnd", PLANE, lambda: torch.autocast("cpu", enabled=enabled), precision="bf16")
    np.testing.assert_array_equal(inside, life("rnd", PLANE, precision="bf16"))


def test_an_encoder_made_in_other_modes_is_trained():
    with every_mode():
        encoder = torch.nn.Linear(2, 3)
    bonus = explore.ICM(PLANE, TWO, encoder=encoder, device="cpu")
    bonus.observe(sample_transitions(bonus, steps=4, envs=2))
    bonus.update()
    trained = bonus.embedding.network[0].module
    assert (trained.weight - encoder.weight.float().cpu()).abs().min() > 0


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


def test_a_wrapper_ignores_the_default_device_and_leaves_it_to_the_env():
    class Simulator(Idle):
        def step(self, action):
            devices.append(torch.empty(0).device.type)
            return super().step(action)

    def rewards():
        env = explore.wrap(Simulator(PLANE), "rnd", device="cpu", update_every=2)
        env.reset(seed=0)
        return [env.step(0)[1] for _ in range(4)]

    devices = []
    usual = rewards()
    with default_device():
        assert rewards() == usual
    assert devices == ["cpu"] * 4 + ["meta"] * 4


@pytest.mark.parametrize("cls", QUICK)
def test_an_agent_ignores_the_default_device(cls, tmp_path):
    def weights():
        agent = cls(Idle(OBSERVATION_SPACES["dict"], reward=1.0), "rnd", device="cpu", **QUICK[cls]).learn(40)
        agent.save(tmp_path / "agent.pt")
        loaded = cls.load(tmp_path / "agent.pt", device="cpu")
        assert loaded.predict(Idle(OBSERVATION_SPACES["dict"]).reset()[0]) in (0, 1)
        return loaded.model.state_dict()

    with default_device():
        found = weights()
    torch.testing.assert_close(found, weights(), rtol=0, atol=0)


def test_a_bonus_computes_in_full_precision_however_that_was_lowered():
    """In a process of its own, because some of torch's switches cannot be put back."""
    script = f"from {__name__} import lower_precision_in_every_way as run; run()"
    subprocess.run([sys.executable, "-c", script], check=True)


def lower_precision_in_every_way():
    backends, inside = torch.backends, []
    operations = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.mkldnn.conv

    def switches():
        found = [operation.fp32_precision for operation in operations]
        with contextlib.suppress(RuntimeError):
            found.append(torch.get_float32_matmul_precision())
        return found

    class Watcher(explore.Bonus):
        def reward(self, batch):
            inside[:] = *switches(), backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32
            return np.zeros(len(batch))

    bonus = Watcher(PLANE, TWO, device="cpu")
    for lower, on, off in [
        (functools.partial(setattr, backends, "fp32_precision"), "tf32", "none"),
        (functools.partial(setattr, backends.cuda.matmul, "fp32_precision"), "tf32", "none"),
        (functools.partial(setattr, backends.cuda.matmul, "allow_tf32"), True, False),
        (torch.set_float32_matmul_precision, "medium", "highest"),
    ]:
        lower(on)
        before = switches()
        bonus.observe(sample_transitions(bonus))
        assert set(inside) <= {"ieee", "none", "highest", False}, (on, inside)
        assert switches() == before
        lower(off)
        assert backends.cuda.matmul.fp32_precision != "tf32"
