import numpy as np
import pytest
import torch
from gymnasium import spaces

import explore
from tests.helpers import TWO

LINE = spaces.Discrete(6)


def walk(states, actions, successors):
    return explore.Transitions(*(np.asarray(column)[:, None] for column in (states, actions, successors)))


def kept_losses(bonus, steps):
    bonus.observe(steps)
    return bonus.losses(next(bonus.trainer.buffer.chunks(1000)))


def test_it_gives_the_mean_squared_error_of_the_predicted_embedding():
    bonus = explore.ICM(LINE, TWO)
    before, after = bonus.embedding([torch.tensor([2, 3])])
    predicted = bonus.forward_model(torch.cat([before, torch.tensor([0.0, 1.0])]))
    assert bonus.score(walk([2], [1], [3])).item() == pytest.approx(
        (predicted - after).square().mean().item()
    )


def test_sharing_embeddings_between_steps_changes_no_bonus_and_no_loss(freeway_stacks):
    obs, next_obs = (
        freeway_stacks[first : first + 40].reshape(2, 20, 4, 84, 84).swapaxes(0, 1).copy() for first in (0, 1)
    )
    obs[7, 1] = freeway_stacks[55]  # a new episode
    steps = explore.Transitions(obs, np.arange(40).reshape(20, 2) % 2, next_obs)
    shared, plain = (
        explore.ICM(spaces.Box(0, 255, (4, 84, 84), np.uint8), TWO, layout="SHW") for _ in range(2)
    )
    plain.embedding.shares_successors = False
    ends = [
        plain.embedding(plain.embedding.pack(stacks.reshape(40, 4, 84, 84))) for stacks in (obs, next_obs)
    ]
    actions = torch.eye(2)[steps.action.ravel()]
    errors = (plain.forward_model(torch.cat([ends[0], actions], dim=1)) - ends[1]).square().mean(dim=1)
    plain.observe(steps)
    embedded = []
    shared.embedding.network.register_forward_hook(lambda _, __, output: embedded.append(len(output)))
    np.testing.assert_allclose(shared.observe(steps).ravel(), errors.detach(), rtol=1e-5)
    assert embedded == [40, 2]  # the successors, the first state and the new episode's
    assert shared.update() == pytest.approx(plain.update(), rel=1e-5)


def test_the_losses_are_the_papers_and_both_reach_the_embedding():
    bonus = explore.ICM(LINE, TWO)
    losses = kept_losses(bonus, walk([2], [1], [3]))
    before, after = bonus.embedding([torch.tensor([2, 3])])
    error = bonus.forward_model(torch.cat([before, torch.tensor([0.0, 1.0])])) - after
    log_chance = bonus.inverse_model.layers(torch.cat([before, after])).log_softmax(0)[1]
    encoder = list(bonus.embedding.network.parameters())
    for name, expected in (("icm_forward", 0.2 * error @ error / 2), ("icm_inverse", -0.8 * log_chance)):
        torch.testing.assert_close(losses[name], expected)
        torch.testing.assert_close(
            torch.autograd.grad(losses[name], encoder, retain_graph=True),
            torch.autograd.grad(expected, encoder, retain_graph=True),
        )


def test_steps_that_it_trained_on_get_less_than_a_new_one():
    bonus, steps = explore.ICM(LINE, TWO), walk([0, 1, 2], [1, 1, 0], [1, 2, 1])
    first = bonus.score(steps)
    for _ in range(100):
        bonus.observe(steps)
        bonus.update()
    assert bonus.score(steps).max() < first.min() / 20 < bonus.score(walk([4], [1], [5]))


@pytest.mark.parametrize(
    ("space", "to_action"),
    [
        (spaces.Discrete(2, start=3), lambda moves: 3 + (moves[..., 0] > 0)),
        (spaces.MultiDiscrete([2, 2]), lambda moves: (moves > 0).astype(int)),
        (spaces.MultiBinary(2), lambda moves: (moves > 0).astype(np.int8)),
        (spaces.Box(-5, 5, (2,)), lambda moves: 10 * moves),
    ],
)
def test_the_inverse_model_learns_each_kind_of_action(space, to_action):
    bonus, random = explore.ICM(spaces.Box(-1, 1, (2,)), space), np.random.default_rng(0)
    losses = []
    for _ in range(60):
        obs, moves = random.uniform(-0.5, 0.5, (16, 4, 2)), random.choice([-0.5, 0.5], (16, 4, 2))
        bonus.observe(explore.Transitions(obs, to_action(moves), obs + moves))
        losses.append(bonus.update()["icm_inverse"])
    assert losses[-1] < losses[0] / 10
