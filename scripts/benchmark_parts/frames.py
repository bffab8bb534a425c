"""Real Atari play, recorded once for every side to use."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

import explore
import explore_envs
from benchmark_parts.harness import in_a_process

STEPS, ENVS, ROLLOUTS = 128, 32, 4
STACK = spaces.Box(0, 255, (4, 84, 84), np.uint8)
ACTIONS = {
    game: spaces.Discrete(actions)
    for game, actions in {
        "Freeway": 3,
        "MontezumaRevenge": 18,
        "PrivateEye": 18,
        "Enduro": 9,
        "Solaris": 18,
    }.items()
}


def random_play(game: str, envs: int = ENVS) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    env, random = explore_envs.make_atari(f"ALE/{game}-v5", envs), np.random.default_rng(0)
    env.reset(seed=0)
    while True:
        action = random.integers(ACTIONS[game].n, size=envs)
        yield action, env.step(action)[0]


def emulator(game: str) -> Iterator[int]:
    play = random_play(game)
    while True:
        yield sum(len(action) for action, _ in itertools.islice(play, STEPS // 2))


@functools.cache
def recording(game: str) -> tuple[np.ndarray, np.ndarray]:
    """Actions [T, N] and stacks [T + 1, N, 4, 84, 84], which share their frames."""
    actions, frames = in_a_process(_record, game)
    return actions[4:], np.moveaxis(
        np.lib.stride_tricks.sliding_window_view(frames, 4, 0, writeable=True), -1, 2
    )


def rollouts(game: str, steps: int = STEPS, envs: int = ENVS) -> Iterator[explore.Transitions]:
    """The recording in order, over and over."""
    actions, stacks = (array[:, :envs] for array in recording(game))
    for t in itertools.cycle(range(0, len(actions), steps)):
        yield explore.Transitions(
            stacks[t : t + steps], actions[t : t + steps], stacks[t + 1 : t + steps + 1]
        )


def _record(game: str) -> tuple[np.ndarray, np.ndarray]:
    steps = [
        (action, obs[:, -1].copy())
        for action, obs in itertools.islice(random_play(game), ROLLOUTS * STEPS + 4)
    ]
    return tuple(map(np.stack, zip(*steps, strict=True)))
