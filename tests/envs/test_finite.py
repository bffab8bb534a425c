import numpy as np
import pytest

from explore_envs.finite import Chain, RiverSwim, SixArms


def solve(env):
    values = np.zeros(len(env.transitions))
    for _ in range(1000):
        q = (env.transitions * (env.rewards + 0.95 * values)).sum(axis=2)
        values = q.max(axis=1)
    return values, np.eye(q.shape[1])[q.argmax(axis=1)]


def expected_total(env, policy, steps):
    where, total = np.eye(len(policy))[list(env.starts)].mean(axis=0), 0.0
    for _ in range(steps):
        flow = (where[:, None] * policy)[..., None] * env.transitions
        where, total = flow.sum(axis=(0, 1)), total + (flow * env.rewards).sum()
    return total


@pytest.mark.parametrize(
    ("env", "values", "steps", "best", "uniform"),
    [
        (RiverSwim(), [6137.93, 7214.76, 8839.45, 10931.80, 13547.10, 16795.56], 5000, 3_336_493, 14_436),
        (SixArms(), [19159.66], 5000, 29_400_000, 116_784),
        (Chain(), [61.38, 64.89, 69.51, 75.59, 83.59], 1000, 3663.69, 1311.25),
    ],
)
def test_known_values(env, values, steps, best, uniform):
    found, policy = solve(env)
    assert found[: len(values)] == pytest.approx(values, abs=0.01)
    totals = [expected_total(env, each, steps) for each in (policy, np.ones_like(policy) / policy.shape[1])]
    assert totals == pytest.approx([best, uniform], rel=5e-5)


def test_steps_follow_the_table():
    env, counts = RiverSwim(), np.zeros(6)
    env.reset(seed=0)
    for _ in range(5000):
        env.state = 2
        counts[env.step(1)[0]] += 1
    assert counts / 5000 == pytest.approx([0, 0.1, 0.6, 0.3, 0, 0], abs=0.02)
