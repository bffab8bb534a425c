import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

import explore
from explore.bonuses.vime import BayesianNetwork
from explore.core.seeding import seeded_weights
from tests.twins import gain_by_autograd, natural_steps

PLANE, PUSH = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))


@pytest.fixture
def problem():
    with seeded_weights(0, "test"):
        network = BayesianNetwork(3, 5, 2, likelihood_std=0.7).double()
        for layer in (network.first, network.second):
            layer.rho.data += torch.randn_like(layer.rho)
        inputs, targets, *noise = (torch.randn(shape).double() for shape in ((6, 3), (6, 2), (4, 5), (4, 2)))
    return network, inputs, targets, noise


def test_the_batched_gain_matches_autograd_row_by_row(problem):
    network, inputs, targets, noise = problem
    expected = [gain_by_autograd(network, *row, noise, 0.01) for row in zip(inputs, targets, strict=True)]
    torch.testing.assert_close(
        network.information_gain(inputs, targets, noise, 0.01), torch.stack(expected), rtol=1e-9, atol=0
    )


def test_the_gain_is_the_exact_kl_of_a_small_step(problem):
    network, inputs, targets, noise = problem
    gains = network.information_gain(inputs, targets, noise, 1e-4)
    for row, gain in enumerate(gains):
        moved = copy.deepcopy(network)
        for parameter, g, h in list(natural_steps(moved, inputs[row], targets[row], noise)):
            parameter.data -= 1e-4 * g / h
        pairs = ((moved.first, network.first), (moved.second, network.second))
        exact = sum(kl_divergence(*(Normal(x.mu, softplus(x.rho)) for x in pair)).sum() for pair in pairs)
        assert gain.item() == pytest.approx(exact.item(), rel=1e-2)


def test_the_kl_from_the_prior_is_torchs(problem):
    network = problem[0]
    layers = (network.first, network.second)
    exact = sum(kl_divergence(Normal(x.mu, softplus(x.rho)), Normal(0.0, 0.5)).sum() for x in layers)
    assert network.kl_from_prior().item() == pytest.approx(exact.item())


def drift(random, flip=1):
    obs, action = random.uniform(-0.5, 0.5, (64, 4, 2)), random.uniform(-1, 1, (64, 4, 1))
    return explore.Transitions(obs, action, flip * obs + 0.1 * action)


def test_it_gives_nothing_at_first_then_about_one_and_more_for_a_surprise():
    bonus, random = explore.VIME(PLANE, PUSH), np.random.default_rng(0)
    assert not bonus.observe(drift(random)).any()
    for _ in range(40):
        bonus.update()
        given = bonus.observe(drift(random))
    assert (len(bonus.medians), len(bonus.trainer.pool)) == (10, 40 * 256)
    assert 0.3 < np.median(given) < 3
    assert np.median(bonus.score(drift(random, flip=-1))) > 5 * np.median(given)
