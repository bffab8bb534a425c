"""Playing a policy on many problems at once."""

from dataclasses import dataclass

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, integer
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
    rows, regret, logger = np.arange(runs), np.zeros(runs), np.empty((integer("steps", steps), 4))
    for point in logger:
        arms = policy.choose()
        gaps = problem.best_means - problem.means[rows, arms]
        rewards = problem.pull(arms)
        policy.update(arms, rewards if policy.runs else np.ravel(rewards)[0])
        regret += gaps
        point[:] = np.mean(rewards), np.mean(gaps == 0), regret.mean(), regret.var()
    reward, optimal, mean, variance = logger.T
    return Simulation(reward, optimal, mean, np.sqrt(variance / (runs - 1 or np.nan)))
