"""DQN's settings. docs/agents.md describes them."""

from typing import Annotated

from pydantic import Field

from explore_agents.exploration import ExplorationSettings
from explore_agents.networks import NetworkSettings
from explore_agents.settings import Count, Positive, Share, Whole


class DQNSettings(NetworkSettings, ExplorationSettings):
    replay_size: Count
    learning_starts: Whole
    train_every: Count
    batch_size: Annotated[Count, Field(le=2**20)]
    target_every: Count
    gamma: Share = 0.99
    n_steps: Count = 3
    monte_carlo_weight: Share = 0.1
    double: bool = True
    duelling: bool = False
    rescore_bonus: bool = False
    max_grad_norm: Positive | None = 10.0
