"""Bandit policies side by side: by name, and as regret curves."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from explore.bonuses.registry import option_defaults
from explore.core.errors import InputError, unknown
from explore_agents import bandits
from explore_agents.runs.files import parse_yaml
from explore_agents.runs.plots import save_figure
from explore_envs.bandits import Bandit, BernoulliBandit, DriftingBandit, GaussianBandit

POLICIES: dict[str, type[bandits.Policy]] = {
    "greedy": bandits.Greedy,
    "optimistic": bandits.Optimistic,
    "epsilon-greedy": bandits.EpsilonGreedy,
    "decaying-epsilon": bandits.DecayingEpsilon,
    "vdbe": bandits.VDBE,
    "vdbe-softmax": bandits.VDBESoftmax,
    "boltzmann": bandits.Boltzmann,
    "pursuit": bandits.Pursuit,
    "interval-estimation": bandits.IntervalEstimation,
    "ucb1": bandits.UCB1,
    "poker": bandits.POKER,
    "thompson": bandits.Thompson,
    "gaussian-thompson": bandits.GaussianThompson,
    "bayes-ucb": bandits.BayesUCB,
    "gaussian-bayes-ucb": bandits.GaussianBayesUCB,
    "gittins": bandits.Gittins,
}
PROBLEMS: dict[str, tuple[type[Bandit], list[str]]] = {
    "bernoulli": (BernoulliBandit, ["epsilon-greedy", "ucb1", "thompson", "poker"]),
    "gaussian": (GaussianBandit, ["greedy", "epsilon-greedy", "ucb1:c=2", "gaussian-thompson"]),
    "drifting": (DriftingBandit, ["epsilon-greedy", "epsilon-greedy:step_size=0.1", "ucb1:c=2"]),
}
"""Each with the policies that are compared on it unless others are named."""
_MOST_ARMS = 10**8  # over all runs


def policy_options(cls: type[bandits.Policy]) -> dict[str, Any]:
    options = option_defaults(cls, after=1)
    return {name: value for name, value in options.items() if name not in ("runs", "seed")}


def make_policy(text: str, problem: Bandit, steps: int, seed: int) -> bandits.Policy:
    """From text such as "ucb1" or "epsilon-greedy:epsilon=0.01,step_size=0.1"."""
    name, _, rest = (part.strip() for part in text.partition(":"))
    if name.lower() not in POLICIES:
        raise unknown("policy", name, POLICIES)
    cls, options = POLICIES[name.lower()], {}
    known = policy_options(cls)
    for setting in filter(None, rest.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        if key not in known:
            raise unknown(f"{name} option", key, known)
        if key in options or not value:
            raise InputError(f"Give {key} once, as {key}=VALUE, in {text!r}.")
        options[key] = parse_yaml(value, f"The value of {key}")
    horizon = {"horizon": steps} if "horizon" in inspect.signature(cls).parameters else {}
    runs, arms = problem.means.shape
    return cls(arms, runs=runs, seed=seed, **horizon | options)


def make_problem(name: str, means: list[float] | None, arms: int, runs: int, seed: int) -> Bandit:
    if name not in PROBLEMS:
        raise unknown("problem", name, PROBLEMS)
    if runs * (len(means) if means else arms) > _MOST_ARMS:
        raise InputError(f"Runs × arms may be at most {_MOST_ARMS:,}. Lower --runs or --arms.")
    try:
        return PROBLEMS[name][0](means, arms=arms, runs=runs, seed=seed)
    except ValueError as error:
        raise InputError(str(error)) from None


def draw_regret(
    results: Mapping[str, bandits.Simulation], problem: Bandit, means: list[float] | None, out: Path
) -> None:
    """With fixed `means`, the Lai-Robbins line is drawn too."""
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="round", ylabel="regret" if means else "Bayesian regret")
    for label, result in results.items():
        rounds = np.arange(1, len(result.regret) + 1)
        axes.plot(rounds, result.regret, label=label)
        margin = 1.96 * result.regret_error
        axes.fill_between(rounds, result.regret - margin, result.regret + margin, alpha=0.25)
    axes.set_ylim(0, axes.get_ylim()[1])
    if means and not isinstance(problem, DriftingBandit):
        constant = bandits.lai_robbins_constant(means, getattr(problem, "noise", None))
        axes.plot(rounds, constant * np.log(rounds), "k--", linewidth=1, label="Lai-Robbins line")
    axes.set_title(
        f"{type(problem).__name__}, {problem.means.shape[1]} arms: "
        f"means of {len(problem.means):,} runs, with 95% intervals",
        fontsize=10,
    )
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    save_figure(figure, out)
