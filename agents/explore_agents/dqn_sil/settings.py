"""DQN-SIL's settings. docs/dqn-sil.md describes them."""

from typing import Annotated

from pydantic import Field

from explore.core.options import Count, Positive, Share, Weight
from explore_agents.core.off_policy import OffPolicySettings

_Steps = Annotated[Count, Field(le=1000)]


class DQNSILSettings(OffPolicySettings):
    action_repeat: _Steps
    log_reward: bool
    sequence_steps: _Steps = 32
    max_grad_norm: Positive | None = 10.0
    hide_lives: bool = True
    worse_lambda: Share = 0.5
    better_lambda: Share = 0.9

    # The Q head
    bonus_gamma: Share = 0.98
    advantage_learning: Share = 0.8
    q_extrinsic_coef: Weight = 0.5
    rescore_bonus: bool = True
    epsilon: Share = 0.2
    longest_hold: _Steps = 12

    # The policy
    gamma: Share = 0.98
    gae_lambda: Share = 0.9
    imitation_margin: Positive = 0.15
    imitation_weight: Weight = 1.0
    policy_gradient_weight: Weight = 0.2
    entropy_weight: Weight = 0.02
    life_discount: Share = 0.5
    temperature: Positive = 0.8

    # Which of them acts
    return_first: bool = True
    patience: Count = 200
    stall_steps: Count | None
