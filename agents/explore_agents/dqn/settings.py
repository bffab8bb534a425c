"""DQN's settings. docs/agents.md describes them."""

from explore.core.options import Count, Positive, Share
from explore_agents.core.off_policy import OffPolicySettings
from explore_agents.exploration import ExplorationSettings


class DQNSettings(OffPolicySettings, ExplorationSettings):
    gamma: Share = 0.99
    n_steps: Count = 3
    monte_carlo_weight: Share = 0.1
    double: bool = True
    duelling: bool = False
    layer_norm: bool = False
    rescore_bonus: bool = False
    max_grad_norm: Positive | None = 10.0
