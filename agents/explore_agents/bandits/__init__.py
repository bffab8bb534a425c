"""Bandit policies, for online use or vectorised over independent runs. docs/bandits.md describes them."""

from explore_agents.bandits.bayesian import (
    BayesUCB,
    GaussianBayesUCB,
    GaussianThompson,
    Gittins,
    Thompson,
    brezzi_lai_index,
    gittins_index,
)
from explore_agents.bandits.dithering import (
    VDBE,
    Boltzmann,
    ContextualEpsilon,
    DecayingEpsilon,
    EpsilonGreedy,
    Greedy,
    Optimistic,
    Pursuit,
    VDBESoftmax,
)
from explore_agents.bandits.measures import (
    Simulation,
    hoeffding_radius,
    lai_robbins_constant,
    regret,
    simulate,
    ucb1_bound,
)
from explore_agents.bandits.optimism import POKER, UCB1, IntervalEstimation
from explore_agents.bandits.policy import Policy

__all__ = [
    "POKER",
    "UCB1",
    "VDBE",
    "BayesUCB",
    "Boltzmann",
    "ContextualEpsilon",
    "DecayingEpsilon",
    "EpsilonGreedy",
    "GaussianBayesUCB",
    "GaussianThompson",
    "Gittins",
    "Greedy",
    "IntervalEstimation",
    "Optimistic",
    "Policy",
    "Pursuit",
    "Simulation",
    "Thompson",
    "VDBESoftmax",
    "brezzi_lai_index",
    "gittins_index",
    "hoeffding_radius",
    "lai_robbins_constant",
    "regret",
    "simulate",
    "ucb1_bound",
]
