"""Choosing actions from their values, [B, K] to [B]. Bandits, tabular learners and DQN share these."""

from typing import Annotated, Literal

import numpy as np
from gymnasium.spaces import Box

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore.core.options import Count, Positive, Share
from explore.core.schedule import LinearSchedule
from explore.kernels.compiler import kernel
from explore_agents.core.settings import Lowercase, Settings


def greedy(values: NumpyArray, rng: np.random.Generator) -> NumpyArray:
    """The largest value, with ties broken uniformly."""
    return _pick_among_best(np.asarray(values, np.float64), rng.random(len(values)))


def epsilon_greedy(
    values: NumpyArray,
    epsilon: float | NumpyArray,
    rng: np.random.Generator,
    temperature: float | None = None,
    mask: NumpyArray | None = None,
) -> NumpyArray:
    """With chance ε an exploring move: uniform, or a Boltzmann draw if there is a `temperature`. Otherwise the best.

    With a `mask`, bool [B, K], only the actions in it are chosen.
    """
    rows, actions = values.shape
    explores = rng.random(rows) < epsilon
    if mask is not None:
        values = np.where(mask, values, -np.inf)
    if temperature is not None:
        others = boltzmann(values, temperature, rng)
    else:
        others = np.asarray(rng.integers(actions, size=rows) if mask is None else draw(mask, rng))
    return np.where(explores, others, greedy(values, rng))


def boltzmann(values: NumpyArray, temperature: float, rng: np.random.Generator) -> NumpyArray:
    """Each action with chance ∝ exp(Q/τ)."""
    return draw(np.exp((values - values.max(axis=1, keepdims=True)) / temperature), rng)


def draw(weights: NumpyArray, rng: np.random.Generator) -> NumpyArray:
    """Each action with chance ∝ its weight."""
    cumulative = weights.cumsum(axis=1)
    return np.asarray((cumulative[:, :-1] <= rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(axis=1))


def vdbe(epsilon: float | NumpyArray, change: float | NumpyArray, sigma: float, actions: int) -> NumpyArray:
    """ε ← δ·tanh(|change|/2σ) + (1 − δ)·ε, with δ = 1/K (Tokic 2010)."""
    return np.asarray(epsilon + (np.tanh(np.abs(change) / (2 * sigma)) - epsilon) / actions)


def gaussian_noise(
    actions: NumpyArray, sigma: float | NumpyArray, random: np.random.Generator, space: Box | None = None
) -> NumpyArray:
    """Continuous actions plus σ·N(0, I), then clipped to `space` if there is one."""
    if not (np.isfinite(sigma) & np.greater_equal(sigma, 0)).all():
        raise InputError(f"sigma must be finite and at least 0, not {sigma!r}.")
    noisy = np.asarray(actions + sigma * random.standard_normal(np.shape(actions), np.float32))
    return noisy if space is None else np.asarray(noisy.astype(space.dtype).clip(space.low, space.high))


@kernel
def _pick_among_best(values: NumpyArray, draws: NumpyArray) -> NumpyArray:
    chosen = np.zeros(len(values), np.int64)
    for row in range(len(values)):
        best, ties = values[row].max(), 0
        for value in values[row]:
            ties += value == best
        skip = int(draws[row] * ties)
        for action, value in enumerate(values[row]):
            if value == best:
                chosen[row] = action
                if skip == 0:
                    break
                skip -= 1
    return chosen


class ExplorationSettings(Settings):
    exploration: Annotated[Literal["epsilon-greedy", "boltzmann", "vdbe", "vdbe-softmax"], Lowercase] = (
        "epsilon-greedy"
    )
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.01
    epsilon_steps: Count
    temperature: Positive = 0.1
    vdbe_sigma: Positive = 1.0


class Exploration:
    """VDBE's ε belongs to the caller, who may keep one for each state. It starts at 1."""

    def __init__(self, settings: ExplorationSettings, actions: int) -> None:
        self._settings, self._actions = settings, actions
        self._schedule = LinearSchedule(settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps)

    def epsilon(self, steps: int, adaptive: float) -> float:
        """The chance of an exploring move."""
        kind = self._settings.exploration
        return 1.0 if kind == "boltzmann" else self._schedule(steps) if kind == "epsilon-greedy" else adaptive

    def choose(
        self,
        values: NumpyArray,
        steps: int,
        adaptive: float,
        rng: np.random.Generator,
        mask: NumpyArray | None = None,
    ) -> NumpyArray:
        soft = self._settings.exploration in ("boltzmann", "vdbe-softmax")
        temperature = self._settings.temperature if soft else None
        return epsilon_greedy(values, self.epsilon(steps, adaptive), rng, temperature, mask)

    def adapted(self, adaptive: float, change: float) -> float:
        """VDBE's ε after a value has moved by `change`."""
        return float(vdbe(adaptive, change, self._settings.vdbe_sigma, self._actions))
