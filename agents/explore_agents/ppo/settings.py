"""PPO's settings. docs/agents.md describes them."""

from explore.core.options import Count, Positive, Share, Weight
from explore_agents.networks.encoders import NetworkSettings


class PPOSettings(NetworkSettings):
    rollout_steps: Count
    epochs: Count
    batch_size: Count = 256
    gamma: Share = 0.99
    bonus_gamma: Share = 0.99
    episodic_bonus: bool = True
    gae_lambda: Share = 0.95
    clip: Positive = 0.2
    entropy_weight: Weight = 0.01
    value_weight: Weight = 0.5
    max_grad_norm: Positive | None = 0.5
    normalize_advantage: bool = True
    normalize_values: bool
    recurrent: bool = False
    sequence_steps: Count = 16
    compile: bool = False
