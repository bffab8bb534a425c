"""The CPU time that `wrap` adds to one call of `step`, in microseconds.

Each env's steps are recorded and played back, so that its own work is not timed.
To compare two versions, run this with PYTHONPATH set to each.
"""

import time

import gymnasium
import numpy as np

import explore
import explore_envs

ROUNDS = 100
CASES = {
    "CartPole, simhash": (lambda: gymnasium.make("CartPole-v1"), "simhash", 30),
    "16 CartPoles, simhash": (lambda: gymnasium.make_vec("CartPole-v1", 16), "simhash", 30),
    "8 Freeways, cts": (lambda: explore_envs.make_atari("ALE/Freeway-v5", 8, threads=1), "cts", 10),
}


def microseconds(env, bonus: str, steps: int) -> float:
    """The least of many short rounds, which other work on the machine disturbs least."""
    single, start = isinstance(env, gymnasium.Env), env.reset(seed=0)
    env.action_space.seed(0)
    actions, results = [env.action_space.sample() for _ in range(steps)], []
    for action in actions:
        results.append(env.step(action))
        if single and any(results[-1][2:4]):
            env.reset()
    played = iter(results * ROUNDS)
    env.step, env.reset = lambda _: next(played), lambda **_: start
    wrapped, seconds = explore.wrap(env, bonus, device="cpu"), []
    for _ in range(ROUNDS):
        wrapped.reset()
        before = time.process_time()
        for action in actions:
            result = wrapped.step(action)
            if single and any(result[2:4]):
                wrapped.reset()
        seconds.append(time.process_time() - before)
    return float(np.min(seconds)) / steps * 1e6


if __name__ == "__main__":
    for name, (make, bonus, steps) in CASES.items():
        print(f"{name}: {microseconds(make(), bonus, steps):.0f} µs")
