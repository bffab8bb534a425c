"""How fast CTS scores real Atari frames, beside the emulator that makes them. Run it on an idle machine.

python scripts/benchmark.py [--games Freeway MontezumaRevenge] [--rollouts 12]
"""

import argparse
import resource
import statistics
import time

import numpy as np

import explore
import explore_envs

STEPS, ENVS = 128, 32


def timed(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def play(env, frames: np.ndarray, actions: np.ndarray) -> None:
    """Fill `frames` with the newest frame of each step, after the last four of the rollout before."""
    frames[:4] = frames[-4:]
    for step, action in enumerate(actions):
        frames[4 + step] = env.step(action)[0][:, -1]


def measure(game: str, rollouts: int) -> tuple[float, float, int]:
    """Median emulator steps a second, median CTS frames a second, and the bytes of CTS's trees."""
    env = explore_envs.make_atari(f"ALE/{game}-v5", ENVS)
    env.reset(seed=0)
    bonus = explore.CTS(env.single_observation_space, env.single_action_space, device="cpu")
    random = np.random.default_rng(0)
    frames = np.zeros((STEPS + 4, ENVS, 84, 84), np.uint8)
    stacks = np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, 4, axis=0, writeable=True), -1, 2)
    emulator, cts = [], []
    for _ in range(1 + rollouts):  # the first loads the compiled kernels, and is left out
        actions = random.integers(env.single_action_space.n, size=(STEPS, ENVS))
        emulator.append(timed(play, env, frames, actions))
        cts.append(timed(bonus.observe, explore.Transitions(stacks[:-1], actions, stacks[1:])))
    rates = (STEPS * ENVS / statistics.median(seconds[1:]) for seconds in (emulator, cts))
    return *rates, bonus.models[0].trees.nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["Freeway", "MontezumaRevenge"])
    parser.add_argument("--rollouts", type=int, default=12)
    arguments = parser.parse_args()
    after_imports = peak_megabytes()
    print("| Game | Emulator, steps/s | CTS, frames/s | Ratio | Trees, MB |\n|---|--:|--:|--:|--:|")
    for game in arguments.games:
        emulator, cts, size = measure(game, arguments.rollouts)
        print(f"| {game} | {emulator:,.0f} | {cts:,.0f} | {cts / emulator:.1f}× | {size / 1e6:.0f} |")
    peak = peak_megabytes()
    print(f"\nPeak memory: {peak - after_imports:.0f} MB for CTS, its compiled code, emulators and frames;")
    print(f"{peak:.0f} MB with the imported libraries.")


if __name__ == "__main__":
    main()
