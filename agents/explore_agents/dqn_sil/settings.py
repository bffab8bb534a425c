"""DQN-SIL's settings, which docs/dqn-sil.md describes, and its fixed numbers."""

from dataclasses import dataclass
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
    td_lambda: Share = 0.8

    # The Q head
    bonus_gamma: Share = 0.99
    advantage_learning: Share = 0.8
    q_extrinsic_coef: Weight = 0.5
    rescore_bonus: bool = True
    epsilon: Share = 0.05
    longest_hold: _Steps = 12

    # The policy
    gamma: Share = 0.98
    imitation_weight: Weight = 1.0
    life_discount: Share = 0.5
    temperature: Positive = 0.8

    # Which of them acts
    patience: Count = 200
    stall_steps: Count | None


@dataclass(frozen=True)
class Fixed:
    """The numbers that are not settings. An action is one decision, however many steps it is held for."""

    reward_counts: int = 12  # the counts of rewards in an episode that the heads tell apart
    beta: float = 0.01  # the default coefficient of novelty
    # Acting
    practice_share: float = 0.25  # of envs, in which the policy never runs out of patience
    furthest_share: float = 0.8  # of episodes, which return to the highest count of rewards yet
    stall_tail: float = 1.5  # the Pareto index of how long an episode may explore in vain
    # Novelty
    mean_over: int = 5000  # actions in the recent mean of the bonus
    most_novelty: float = 10.0
    rarity_sample: int = 512  # frames
    rarity_bandwidth: float = 0.04  # of their mean squared distance
    rarity_power: float = 0.75
    # Replay
    least_priority: float = 0.02
    successful_share: float = 3 / 8  # of sequences. The rest are drawn by priority
    latest_kept: int = 48  # successes of each kind. A reward that has been had so often is routine
    best_kept: int = 16  # successes of each kind, by what their episodes earned
    longest_success: int = 400  # actions
    short_success: int = 150  # actions, up to which a success is kept whole, lost lives included
    brevity: float = 0.98  # each further action makes a success this much less likely to be drawn
    cached_batches: int = 16
    targets_per_row: float = 4 / 3  # made for each row of a minibatch
    cloned_share: float = 1 / 3  # of a minibatch, added from successes
    # Losses
    large_advantage: float = 0.15  # as a share of the state's value
    negligible_return: float = 0.005  # as a share of the largest
    logit_decay: float = 0.05  # so that the policy is random where no action is better
    q_weight: float = 3.0  # this and the next two give each head about the same pull on the shared encoder
    value_weight: float = 100.0
    count_weight: float = 0.3
    q_variance_floor: float = 0.01
    # Networks
    contrast: float = 6.0  # a sprite then differs from its background by about 1
    value_scale: float = 0.15  # Adam moves every weight alike, so a smaller head's values jitter less
    most_lives: int = 8
    lives_frames: int = 25_000  # that are looked at to find the display of lives
    lives_explained: float = 0.7  # the share of a pixel's variance, for it to be part of that display


FIXED = Fixed()
