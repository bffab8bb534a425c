"""What each head is moved towards, and the loss that moves it."""

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.state import Stateful
from explore_agents.core.masks import masked
from explore_agents.dqn_sil.networks import REWARD_COUNTS, Heads
from explore_agents.dqn_sil.settings import DQNSILSettings
from explore_agents.maths import clipped_policy_loss, lambda_returns
from explore_agents.replay.buffer import Sequences

TERMS = ("q", "value", "imitation", "policy", "entropy", "reward_count")
_CLIP = 0.2
_SMOOTHING = 0.03  # a policy that imitates itself would otherwise end up standing still for good
# The heads share an encoder. These give each about the same pull on it, though Q's scale is arbitrary.
_Q_WEIGHT, _VALUE_WEIGHT, _COUNT_WEIGHT = 3.0, 100.0, 0.3


def targets(
    batch: Sequences,
    heads: Heads,
    q_rewards: NumpyArray,
    extrinsic: NumpyArray,
    settings: DQNSILSettings,
) -> dict[str, NumpyArray]:
    """What each step teaches, [L, B] by name. `heads` are the target network's, for `batch.states`."""
    records, taken, traces = batch.records, batch.taken, (settings.worse_lambda, settings.better_lambda)
    q, values = (to_numpy(head.unflatten(0, (len(taken) + 1, -1))) for head in (heads.q, heads.value))

    # Exploring stops at a lost life, or dying would be a cheap way to new frames.
    discounts = settings.bonus_gamma * ~(records["terminated"] | records["life_lost"])
    has_masks = "mask" in (records.dtype.names or ())
    best = masked(q, np.concatenate([records["mask"][:1], records["next_mask"]]) if has_masks else None).max(
        axis=2
    )
    own = np.take_along_axis(q[:-1], records["action"][..., None], axis=2)[..., 0]
    q_returns = lambda_returns(q_rewards, discounts, best[1:], taken, *traces)

    discounts = settings.gamma * ~records["terminated"] * settings.life_discount ** records["life_lost"]
    returns = lambda_returns(extrinsic, discounts, values[1:], taken, settings.gae_lambda)
    # The last few returns of a sequence are mostly V's own noise.
    far_enough = (np.arange(len(taken)) < 0.875 * len(taken))[:, None]
    return {
        "q": advantage_learning(q_returns, best[:-1], own, settings.advantage_learning),
        "value": lambda_returns(extrinsic, discounts, values[1:], taken, *traces),
        "advantage": returns - values[:-1],
        "weight": imitation_weights(returns, values[:-1], settings.imitation_margin) * far_enough,
    }


def loss(
    heads: Heads, rows: NumpyArray, uniform: int, settings: DQNSILSettings
) -> tuple[torch.Tensor, torch.Tensor]:
    """A minibatch's loss, and its terms as `TERMS` names them. The rows after the first `uniform` are imitated."""

    def column(name: str, index: slice | NumpyArray = slice(uniform)) -> torch.Tensor:
        return to_tensor(rows[name][index].copy(), heads.q.device)

    action, zero = column("action", slice(None))[:, None], heads.q.new_zeros(())
    q = nn.functional.huber_loss(heads.q.gather(1, action)[:uniform, 0], column("q"))
    value = nn.functional.huber_loss(heads.value[:uniform], column("value"))
    counts = column("rewards_before", slice(None)).clamp(max=REWARD_COUNTS - 1)
    count = nn.functional.cross_entropy(heads.count_logits, counts)
    mask = rows["mask"] if "mask" in (rows.dtype.names or ()) else None
    logits = allowed_logits(heads.logits, mask)
    imitation = policy = entropy = zero
    if len(rows) > uniform:
        imitation = _smoothed_cross_entropy(
            logits[uniform:], action[uniform:, 0], None if mask is None else mask[uniform:]
        )
    if len(own := np.flatnonzero(rows["on_policy"][:uniform])):
        index = to_tensor(own, heads.q.device)
        log_probs = (logits[index] / settings.temperature).log_softmax(dim=1)
        ratio = (log_probs.gather(1, action[index])[:, 0] - column("log_prob", own)).exp()
        policy = clipped_policy_loss(ratio, column("advantage", own), _CLIP)
        entropy = -(log_probs.exp() * log_probs).sum(dim=1).mean()
    total = (
        _Q_WEIGHT * q / (column("q").var(correction=0) + 0.01)
        + _VALUE_WEIGHT * value
        + settings.imitation_weight * imitation
        + settings.policy_gradient_weight * policy
        - settings.entropy_weight * entropy
        + _COUNT_WEIGHT * count
    )
    return total, torch.stack([q, value, imitation, policy, entropy, count]).detach()


def allowed_logits(logits: torch.Tensor, mask: NumpyArray | None) -> torch.Tensor:
    return logits if mask is None else logits.masked_fill(to_tensor(~mask, logits.device), -1e9)


def _smoothed_cross_entropy(
    logits: torch.Tensor, action: torch.Tensor, mask: NumpyArray | None
) -> torch.Tensor:
    if mask is None:
        return nn.functional.cross_entropy(logits, action, label_smoothing=_SMOOTHING)
    allowed = to_tensor((mask / mask.sum(axis=1, keepdims=True)).astype(np.float32), logits.device)
    return nn.functional.cross_entropy(
        logits, nn.functional.one_hot(action, mask.shape[1]).float().lerp(allowed, _SMOOTHING)
    )


_MOST_NOVELTY = 10.0
_NEGLIGIBLE = 0.005  # of the largest return


def novelty(bonus: NumpyArray, mean: float, mean_size: float) -> NumpyArray:
    """How far a bonus is above the recent mean, in units of its mean size: clip((b − b̄)/mean|b|, 0, 10).

    Known places then give nothing, so there is no gain in merely staying alive among them.
    """
    return np.asarray(((bonus - mean) / max(mean_size, 1e-30)).clip(0, _MOST_NOVELTY))


def advantage_learning(returns: NumpyArray, best: NumpyArray, taken: NumpyArray, alpha: float) -> NumpyArray:
    """G − α·(max Q − Q(a)), which widens the gap below the best action (Baird 1999).

    A return that beat max Q is left as it is.
    """
    return np.asarray(returns - alpha * (best - taken) * (returns < best))


def imitation_weights(returns: NumpyArray, values: NumpyArray, margin: float) -> NumpyArray:
    """clip((G − V + m·|V| − ε)/(m·|V| + ε), 0, 2): self-imitation's (G − V)₊ (Oh et al. 2018), made relative.

    A step that kept pace with V gets about 1. One that lost the share m of it, by waiting or by
    dying, gets 0, and so does one that leads to no reward at all.
    """
    slack = margin * np.abs(values)
    return np.asarray(((returns - values + slack - _NEGLIGIBLE) / (slack + _NEGLIGIBLE)).clip(0, 2))


_MEAN_OVER = 5000  # actions


class Scales(Stateful):
    stateful = ("bonus_count", "bonus_mean", "bonus_size", "largest_return")

    def __init__(self, envs: int, gamma: float) -> None:
        self.bonus_count, self.bonus_mean, self.bonus_size, self.largest_return = 0, 0.0, 0.0, 0.0
        self._gamma, self._returns = gamma, np.zeros(envs)

    def add_bonus(self, bonus: NumpyArray) -> None:
        if len(bonus):
            self.bonus_count += len(bonus)
            rate = min(1.0, len(bonus) / min(self.bonus_count, _MEAN_OVER))
            self.bonus_mean += rate * (float(bonus.mean(dtype=float)) - self.bonus_mean)
            self.bonus_size += rate * (float(np.abs(bonus).mean(dtype=float)) - self.bonus_size)

    def add_reward(self, reward: NumpyArray, first: NumpyArray) -> None:
        """Note a step of every env. Rewards discounted into the past add up to about what a return does."""
        self._returns = self._gamma * self._returns * ~first + reward
        self.largest_return = max(self.largest_return, float(np.abs(self._returns).max()))

    def novelty(self, bonus: NumpyArray) -> NumpyArray:
        return novelty(bonus, self.bonus_mean, self.bonus_size)

    def extrinsic(self, reward: NumpyArray) -> NumpyArray:
        """In units of the largest return."""
        return reward / (self.largest_return or 1.0)
