"""Regret: measured by playing a policy on many problems at once, and the bounds that it is compared with."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, integer, positive
from explore_agents.bandits.policy import Policy
from explore_envs.bandits import Bandit


@dataclass(frozen=True)
class Simulation:
    """Means over the runs, at each step.

    Attributes:
        optimal: the share of runs that played a best arm.
        regret: so far, from true means. Where the problems were drawn from a prior, this is the Bayesian regret.
        regret_error: its standard error; NaN for one run.
    """

    reward: NumpyArray
    optimal: NumpyArray
    regret: NumpyArray
    regret_error: NumpyArray


def simulate(policy: Policy, problem: Bandit, steps: int) -> Simulation:
    """Play `steps` rounds. The policy and the problem must have the same arms and runs."""
    if policy.pulls.shape != problem.means.shape:
        raise InputError(
            f"The policy's (runs, arms) are {policy.pulls.shape}, but the problem's are {problem.means.shape}."
        )
    runs = len(problem.means)
    rows = np.arange(runs)
    regret = np.zeros(runs)
    points = np.empty((integer("steps", steps), 4))
    for point in points:
        arms = policy.choose()
        gaps = problem.best_means - problem.means[rows, arms]
        rewards = problem.pull(arms)
        policy.update(arms, rewards if policy.runs else np.ravel(rewards)[0])
        regret += gaps
        point[:] = np.mean(rewards), np.mean(gaps == 0), regret.mean(), regret.var()
    reward, optimal, mean, variance = points.T
    return Simulation(reward, optimal, mean, np.sqrt(variance / (runs - 1 or np.nan)))


def regret(means: ArrayLike, pulls: ArrayLike) -> Any:
    """Σ N·Δ over the last axis, with Δ each arm's gap to the best true mean."""
    gaps = _gaps(means)
    if np.shape(pulls)[-1:] != gaps.shape[-1:]:
        raise InputError(f"There are means for {gaps.shape[-1]} arms, but pulls has shape {np.shape(pulls)}.")
    return (gaps * np.asarray(pulls)).sum(axis=-1)


def lai_robbins_constant(means: ArrayLike, noise: float | None = None) -> float:
    """C = Σ Δ/KL(arm ‖ best): no consistent policy's regret stays below C·ln t for ever. Early on, some do.

    Args:
        noise: the deviation of normal rewards. By default rewards are Bernoulli.
    """
    gaps = _gaps(means)
    worse, best = np.asarray(means, float)[gaps > 0], np.max(np.asarray(means, float))
    if noise is not None:
        return float((2 * positive("noise", noise) ** 2 / gaps[gaps > 0]).sum())
    if best > 1 or (worse < 0).any() or best < 0:
        raise InputError("Bernoulli means are from 0 to 1. For normal rewards, give noise.")
    return float((gaps[gaps > 0] / (rel_entr(worse, best) + rel_entr(1 - worse, 1 - best))).sum())


def ucb1_bound(means: ArrayLike, pulls: ArrayLike) -> Any:
    """8·ln n·Σ 1/Δ + (1 + π²/3)·Σ Δ, which UCB1's expected regret never passes, for rewards from 0 to 1."""
    gaps = _gaps(means)
    if np.min(np.asarray(pulls)) < 1:
        raise InputError("The bound is for 1 pull or more.")
    return 8 * np.log(pulls) * (1 / gaps[gaps > 0]).sum() + (1 + math.pi**2 / 3) * gaps.sum()


def hoeffding_radius(samples: int, delta: float) -> float:
    """The mean of rewards from 0 to 1 is within this of the truth, but for a chance of `delta`."""
    return math.sqrt(math.log(2 / positive("delta", delta, high=1)) / (2 * integer("samples", samples)))


def _gaps(means: ArrayLike) -> NumpyArray:
    array = np.asarray(means)
    if array.dtype.kind not in "iuf" or not array.ndim or not array.size or not np.isfinite(array).all():
        raise InputError(f"means must be a finite number for each arm, not {means!r}.")
    return np.asarray(array.max(axis=-1, keepdims=True) - array)
