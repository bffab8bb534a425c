import numpy as np
import pytest
import torch
from gymnasium import spaces

from explore_agents import maths
from explore_agents.networks.distributions import distribution_for


def advantages(rewards, values, done=(0, 0, 0), end_values=(0, 0, 0), valid=(1, 1, 1), gae_lambda=1.0):
    def column(values, dtype=float):
        return np.array(values, dtype)[:, None]

    flags = {"done": column(done, bool), "valid": column(valid, bool), "end_values": column(end_values)}
    return maths.advantages(column(rewards), column(values), **flags, gamma=0.5, gae_lambda=gae_lambda)[
        :, 0
    ].tolist()


def test_lambda_one_is_the_return_less_the_value_and_zero_is_the_td_error():
    assert advantages([1, 2, 4], [1, 2, 3, 8]) == [4 - 1, 6 - 2, 8 - 3]
    assert advantages([1, 2, 4], [1, 2, 3, 8], gae_lambda=0) == [1, 1.5, 5]


def test_an_end_stops_the_return_and_a_time_limit_bootstraps():
    assert advantages([1, 2, 4], [0, 0, 100, 8], done=[0, 1, 0])[:2] == [2, 2]
    assert advantages([1, 2, 4], [0, 0, 100, 8], done=[0, 1, 0], end_values=[0, 4, 0])[:2] == [3, 4]


def test_a_filler_step_takes_no_time():
    assert advantages([1, 99, 4], [0, 99, 0, 8], valid=[1, 0, 1]) == [5, 0, 8]


def test_clipping_only_removes_the_gain_from_moving_further():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    loss = maths.clipped_policy_loss(ratio, torch.tensor([1.0, -1, 1, -1]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    assert ratio.grad.tolist() == [0, 0.25, -0.25, 0]


def test_categorical_agrees_with_torch_and_samples_by_its_probabilities():
    distribution = distribution_for(spaces.MultiDiscrete([2, 3], start=[5, 0]))
    outputs = torch.tensor([[0.0, 1, 50, 1, 2, 3]])  # 50 is in the padding
    parts = [torch.distributions.Categorical(logits=logits) for logits in (outputs[0, :2], outputs[0, 3:])]
    log_prob, entropy = distribution(outputs, torch.tensor([[1, 0]]))
    torch.testing.assert_close(log_prob[0], parts[0].logits[1] + parts[1].logits[0])
    torch.testing.assert_close(entropy, parts[0].entropy() + parts[1].entropy())
    actions = distribution.to_env(
        distribution.sample(outputs.numpy().repeat(20_000, 0), np.random.default_rng(0))
    )
    np.testing.assert_allclose(np.bincount(actions[:, 0] - 5) / 20_000, parts[0].probs, atol=0.01)
    np.testing.assert_allclose(np.bincount(actions[:, 1]) / 20_000, parts[1].probs, atol=0.01)


def test_gaussian_agrees_with_torch_and_keeps_to_the_bounds():
    distribution = distribution_for(spaces.Box(0, 10, (2,)))
    distribution.log_std.data = torch.tensor([-1.0, 0.5])
    means, actions = torch.tensor([[0.1, -0.2]]), torch.tensor([[0.5, -3.0]])
    normal = torch.distributions.Normal(means, distribution.log_std.exp())
    torch.testing.assert_close(
        distribution(means, actions), (normal.log_prob(actions).sum(1), normal.entropy().sum())
    )
    assert distribution.to_env(actions.numpy()).tolist() == [[7.5, 0]]
    samples = distribution.sample(means.numpy().repeat(20_000, 0), np.random.default_rng(0))
    np.testing.assert_allclose(samples.std(0), np.exp([-1, 0.5]), rtol=0.02)
