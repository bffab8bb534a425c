"""The fast path of one env gives what the usual path gives."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward

import explore

CASES = {
    "floats": ("CartPole-v1", "count", {}),
    "bins": ("CartPole-v1", "count", {"bins": 6, "extrinsic_coef": 0.5}),
    "measured": ("CartPole-v1", "simhash", {"bits": 13}),
    "bounded": ("MountainCar-v0", "simhash", {"bits": 200, "beta": explore.LinearSchedule(1, 0, 3000)}),
    "continuous": ("Pendulum-v1", "simhash", {"sketch_megabytes": 0.01}),
    "discrete": ("FrozenLake-v1", "count", {}),
    "one-hot": ("FrozenLake-v1", "simhash", {}),
}


def play(env, steps):
    env.reset(seed=0)
    env.action_space.seed(0)
    seen = []
    for _ in range(steps):
        _, reward, terminated, truncated, info = env.step(env.action_space.sample())
        seen.append(
            (type(reward), reward, info, env.bonus.last_counts.tolist(), env.intrinsic.last_raw.tolist())
        )
        if terminated or truncated:
            env.reset()
    return seen


@pytest.mark.parametrize("case", CASES)
def test_rewards_curves_and_counts_are_those_of_the_usual_path(case, tmp_path, monkeypatch):
    task, bonus, settings = CASES[case]
    quick = explore.wrap(gymnasium.make(task), bonus, device="cpu", log_dir=tmp_path / "quick", **settings)
    usual = explore.wrap(gymnasium.make(task), bonus, device="cpu", log_dir=tmp_path / "usual", **settings)
    monkeypatch.setattr(usual._fast_path, "accepts", lambda _: False)
    assert play(quick, 2100) == play(usual, 2100)
    assert len(quick._fast_path._pending) > 40
    for env in quick, usual:
        env.close()
    assert quick.intrinsic.logger.latest == pytest.approx(usual.intrinsic.logger.latest)
    np.testing.assert_array_equal(quick._coverage.visits, usual._coverage.visits)


def test_a_step_that_is_not_plain_is_still_checked_and_converted():
    fault = [0.0]
    inner = TransformObservation(gymnasium.make("CartPole-v1"), lambda obs: obs + fault[0], None)
    env = explore.wrap(TransformReward(inner, np.float32), "count")
    assert {kind for kind, *_ in play(env, 5)} == {np.float32}
    with pytest.raises(explore.InputError, match="outside"):
        env.step(2)
    fault[0] = float("nan")
    with pytest.raises(explore.InputError, match="NaN"):
        env.step(0)
