"""How closely the faster modes rank real Atari frames as the exact ones do (Spearman's correlation).

python scripts/approximations.py [--rollouts 25]
"""

import argparse
import itertools

import numpy as np
import torch
from scipy.stats import spearmanr

import explore
from benchmark_parts.frames import ACTIONS, ENVS, STACK, STEPS, random_play

GAME = "MontezumaRevenge"


def rollouts(steps: int):
    play = random_play(GAME)
    while True:
        actions, stacks = map(np.stack, zip(*itertools.islice(play, steps + 1), strict=True))
        yield explore.Transitions(stacks[:-1], actions[1:], stacks[1:])


def report(what: str, faster: np.ndarray, exact: np.ndarray) -> None:
    error = np.median(np.abs(faster - exact) / exact.clip(1e-30))
    print(f"| {what} | {spearmanr(faster.ravel(), exact.ravel()).statistic:.3f} | {error:.1%} |", flush=True)


def half_precision(count: int) -> None:
    """Train in bf16, then score new frames with those weights in both precisions."""
    bonuses = {
        name: explore.make_bonus(name, STACK, ACTIONS[GAME], precision="bf16") for name in ("rnd", "icm")
    }
    source = rollouts(STEPS)
    for steps in itertools.islice(source, count):
        for bonus in bonuses.values():
            bonus.observe(steps), bonus.update()
    steps = next(source)
    for name, bonus in bonuses.items():
        full = explore.make_bonus(name, STACK, ACTIONS[GAME])
        full.load_state_dict(bonus.state_dict())
        report(
            f"{name} in bf16, after {count * STEPS * ENVS:,} frames", bonus.score(steps), full.score(steps)
        )


def pixelcnn() -> None:
    early, late = itertools.islice(rollouts(32), 2)
    exact, approximate, nudged = (
        explore.PixelCNN(STACK, ACTIONS[GAME], approximate=flag) for flag in (False, True, False)
    )
    exact.observe(early)
    approximate.load_state_dict(exact.state_dict()), nudged.load_state_dict(exact.state_dict())
    weights = nudged.counter.models[0].learned[0]
    weights *= 1 + 1e-6 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0)).to(weights)
    exact_bonuses = exact.observe(late)
    report("pixelcnn, approximate, frames 1,025 to 2,048", approximate.observe(late), exact_bonuses)
    report("pixelcnn, exact but with its weights moved by a millionth", nudged.observe(late), exact_bonuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=25)
    arguments = parser.parse_args()
    print("| Mode | Rank correlation | Median difference |\n|---|--:|--:|")
    pixelcnn()
    half_precision(arguments.rollouts)
