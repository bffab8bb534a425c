"""Our bonuses, and plain versions of them. Each function is one side of a row."""

import math
import time
from collections.abc import Iterator

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import VectorWrapper

import explore
import explore_envs
from benchmark_parts.frames import ACTIONS, ENVS, STACK, STEPS, rollouts
from explore_agents.core.memory import keep_freed_memory
from tests.twins import EagerPixelCNN, gain_by_autograd

_KEYS, _DISTINCT = (1024, 1024), 10_000


def ours(name: str, game: str, device: str = "cpu", steps: int = STEPS, **options) -> Iterator[int]:
    bonus = explore.make_bonus(name, STACK, ACTIONS[game], device=device, **options)
    if hasattr(bonus, "trainer"):
        keep_freed_memory()
    for transitions in rollouts(game, steps):
        bonus.observe(transitions)
        bonus.update()
        yield transitions.action.size


def scoring(name: str, game: str) -> Iterator[int]:
    """`score`, after observing the first rollout."""
    bonus, play = explore.make_bonus(name, STACK, ACTIONS[game], device="cpu"), rollouts(game)
    bonus.observe(next(play))
    for transitions in play:
        yield bonus.score(transitions).size


def cartpole(name: str | None) -> Iterator[int]:
    """Random play of one env, bare or wrapped."""
    env = gymnasium.make("CartPole-v1")
    env = env if name is None else explore.wrap(env, name, device="cpu")
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(2, size=20_000).tolist()
    while True:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        yield len(actions)


class _Timed(VectorWrapper):
    seconds = 0.0

    def step(self, actions):
        start = time.perf_counter()
        outcome = self.env.step(actions)
        self.seconds += time.perf_counter() - start
        return outcome


def through_wrap(name: str, game: str) -> Iterator[tuple[int, float]]:
    """All that the wrapper adds to the steps of a live emulator."""
    inner = _Timed(explore_envs.make_atari(f"ALE/{game}-v5", ENVS))
    env, random = _Timed(explore.wrap(inner, name, device="cpu")), np.random.default_rng(0)
    env.reset(seed=0)
    while True:
        inner.seconds = env.seconds = 0.0
        for action in random.integers(ACTIONS[game].n, size=(STEPS // 2, ENVS)):
            env.step(action)
        yield STEPS // 2 * ENVS, env.seconds - inner.seconds


def _integer_keys() -> np.ndarray:
    return np.random.default_rng(0).integers(_DISTINCT, size=_KEYS)


def counts() -> Iterator[int]:
    keys, bonus = _integer_keys(), explore.Count(spaces.Discrete(_DISTINCT), spaces.Discrete(2), device="cpu")
    steps = explore.Transitions(keys, np.zeros_like(keys), keys)
    while True:
        yield bonus.observe(steps).size


def counts_in_a_dict() -> Iterator[int]:
    keys, table = _integer_keys(), {}
    while True:
        rewards = []
        for key in keys.ravel().tolist():
            table[key] = count = table.get(key, 0) + 1
            rewards.append(1 / math.sqrt(count))
        yield np.array(rewards, np.float32).size


def eager_pixelcnn(game: str, steps: int) -> Iterator[int]:
    bonus = explore.PixelCNN(STACK, ACTIONS[game], device="cpu")
    twin = EagerPixelCNN(bonus.counter.models[0], 42, 42, bonus.learning_rate)
    for transitions in rollouts(game, steps):
        newest = torch.tensor(transitions.next_obs[:, :, -1]).flatten(0, 1)
        yield len(
            [twin.gain(levels) for levels in torch.nn.functional.avg_pool2d(newest.float(), 2).round() // 32]
        )


def vime_scoring(game: str, batched: bool) -> Iterator[int]:
    """The information gain of transitions whose frames have been through VIME's fixed encoder."""
    bonus = explore.VIME(STACK, ACTIONS[game], device="cpu")
    bonus.observe(next(rollouts(game)))
    bonus.update()
    [(state, action, successor, _)] = bonus.trainer.pool.chunks(STEPS * ENVS)
    inputs, targets = (
        torch.cat([bonus.moments.standardise(state), action], 1),
        bonus.moments.standardise(successor),
    )
    while True:
        if batched:
            chunks = zip(inputs.split(256), targets.split(256), strict=True)
            yield sum(len(bonus.network.information_gain(*chunk, bonus.noise, 0.01)) for chunk in chunks)
        else:
            rows = zip(inputs[:256], targets[:256], strict=True)
            yield len([gain_by_autograd(bonus.network, *row, bonus.noise, 0.01) for row in rows])
