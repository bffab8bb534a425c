"""The fast layers, optimiser and precision, against torch's own."""

import copy

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch import nn

import explore
from explore.core.seeding import seeded_weights
from explore.kernels.compiler import kernel
from explore.kernels.frames import channels_last
from explore.networks import layers
from explore.networks.layers import Conv2d, Linear
from explore.networks.training import Adam
from explore_agents import DQN, PPO
from tests.helpers import OBSERVATION_SPACES, TWO, Idle, visits

STACK = OBSERVATION_SPACES["stack"]


@pytest.fixture
def bf16(monkeypatch):
    """A CPU without the instructions emulates them, slowly."""
    monkeypatch.setattr(layers, "has_bf16", lambda device: True)


@pytest.mark.parametrize("limit", [None, 0.1, 1e6])
@pytest.mark.parametrize("private", [True, False])
def test_adam_takes_torchs_steps(limit, private, monkeypatch):
    monkeypatch.setattr("explore.networks.training._HAS_KERNELS", private)
    with seeded_weights(0, "test"):
        ours = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 1)).to(
            memory_format=torch.channels_last
        )
        batches = torch.randn(5, 4, 2, 3, 3)
    theirs = copy.deepcopy(ours)
    adam, reference = (
        Adam(ours.parameters(), 0.1, 1e-2, limit),
        torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-2),
    )
    for batch in batches:
        adam.minimize(ours(batch).square().sum())
        reference.zero_grad()
        theirs(batch).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), limit or np.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("rows", [1, 7])
def test_a_large_layer_has_torchs_outputs_and_gradients(rows):
    with seeded_weights(0, "test"):
        layer, inputs = Linear(600, 300), torch.randn(rows, 600, requires_grad=True)
    results = [
        (output, *torch.autograd.grad(output.square().sum(), [inputs, *layer.parameters()]))
        for output in (layer(inputs), nn.functional.linear(inputs, layer.weight, layer.bias))
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_kernel_with_nowhere_to_be_cached_still_runs():
    made = {}
    exec("def double(x): return 2 * x", made)  # a function with no file has no folder for its cache
    assert kernel(made["double"])(4) == 8


def test_hooks_fire_on_every_layer():
    bonus, fired = explore.RND(OBSERVATION_SPACES["colour last"], TWO, width=4), []
    layers = [
        layer for layer in bonus.distillation.predictor.modules() if not isinstance(layer, nn.ModuleList)
    ]
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: fired.append(layer))
    bonus.score(visits(np.zeros((1, 50, 30, 3), np.uint8)))
    assert set(fired) == set(layers)


def test_interleaving_changes_only_the_layout(freeway_stacks):
    frames = channels_last(torch.from_numpy(freeway_stacks))
    assert frames.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_array_equal(frames, freeway_stacks)


def test_simhash_has_the_bits_of_exact_integer_arithmetic(freeway_stacks):
    bonus = explore.SimHash(STACK, TWO)
    pixels = bonus.features.pack(freeway_stacks)[0].flatten(1).numpy().astype(np.int64)
    expected = np.packbits((2 * pixels - 255) @ bonus.planes[0].normals.numpy().astype(np.int64) > 0, axis=1)
    np.testing.assert_array_equal(bonus.state_keys(freeway_stacks), expected)


@pytest.mark.parametrize("name", ["rnd", "icm"])
def test_bf16_ranks_states_as_fp32_does_after_training(name, bf16, freeway_stacks):
    steps = explore.Transitions(
        freeway_stacks[:-1:2, None], np.ones((30, 1), int), freeway_stacks[1::2, None]
    )
    half, full = (explore.make_bonus(name, STACK, TWO, precision=kind, epochs=3) for kind in ("bf16", "fp32"))
    for _ in range(2):
        half.observe(steps), half.update()
    full.load_state_dict(half.state_dict())
    scores = half.score(steps)[:, 0], full.score(steps)[:, 0]
    assert (scores[0] != scores[1]).any()
    np.testing.assert_allclose(*scores, rtol=0.05)
    assert spearmanr(*scores).statistic > 0.98


@pytest.mark.parametrize("agent_class", [PPO, DQN])
def test_agents_in_bf16_learn_nearly_what_they_do_in_fp32(agent_class, bf16):
    own = (
        {"learning_starts": 4, "train_every": 4, "batch_size": 8, "replay_size": 99}
        if agent_class is DQN
        else {}
    )
    half, full = (
        agent_class(Idle(STACK, length=99, reward=1.0), precision=kind, **own).learn(16)
        for kind in ("bf16", "fp32")
    )
    losses = [agent.logger.latest["loss/q" if agent_class is DQN else "loss/value"] for agent in (half, full)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_without_the_hardware_bf16_warns_and_is_fp32(monkeypatch):
    monkeypatch.setattr(layers, "has_bf16", lambda device: False)
    with pytest.warns(UserWarning, match="no bfloat16"):
        bonus = explore.RND(TWO, TWO, precision="bf16")
    assert bonus.score(visits([0])) == explore.RND(TWO, TWO).score(visits([0]))


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(8, 4, 0), (6, 3, 0), (3, 2, 1)])
def test_the_convolution_of_one_channel_has_torchs_gradients(kernel, stride, padding):
    torch.manual_seed(0)
    ours, inputs = (
        Conv2d(1, 5, kernel, stride, padding).double(),
        torch.randn(3, 1, 21, 26, dtype=torch.float64),
    )
    outputs = ours(inputs), torch.nn.Conv2d.forward(ours, inputs)
    assert "OfOneChannel" in type(outputs[0].grad_fn).__name__
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), [ours.weight, ours.bias]) for each in outputs)
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_layers_with_their_own_gradients_can_be_traced():
    layers, inputs = (
        torch.nn.Sequential(Conv2d(1, 8, 3), torch.nn.Flatten(), Linear(512, 256)),
        torch.randn(2, 1, 10, 10),
    )
    traced = torch.jit.trace(layers, inputs)
    assert "PythonOp" not in str(traced.inlined_graph)
    torch.testing.assert_close(traced(inputs), layers(inputs))
