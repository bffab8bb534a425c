"""Real Atari play, recorded once for every side to use."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

import explore
import explore_envs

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
_recordings: dict[str, tuple[np.ndarray, np.ndarray]] = {}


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
def record(game: str) -> tuple[np.ndarray, np.ndarray]:
    """Actions [T + 4, N] and frames [T + 4, N, 84, 84]."""
    steps = [
        (action, obs[:, -1].copy())
        for action, obs in itertools.islice(random_play(game), ROLLOUTS * STEPS + 4)
    ]
    return tuple(map(np.stack, zip(*steps, strict=True)))


def receive(recordings: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Give a side's process what `record` returned for each game."""
    _recordings.update(recordings)


def rollouts(game: str, steps: int = STEPS, envs: int = ENVS) -> Iterator[explore.Transitions]:
    """The recording in order, over and over. Its stacks share their frames."""
    actions, frames = (array[:, :envs] for array in _recordings[game])
    actions = actions[4:]
    stacks = np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, 4, 0, writeable=True), -1, 2)
    for t in itertools.cycle(range(0, len(actions), steps)):
        yield explore.Transitions(
            stacks[t : t + steps], actions[t : t + steps], stacks[t + 1 : t + steps + 1]
        )
