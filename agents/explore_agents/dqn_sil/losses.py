"""What each head is moved towards, and the loss that moves it."""

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy, to_tensor
from explore.core.state import Stateful
from explore.networks.statistics import moving_mean
from explore_agents.core.masks import masked
from explore_agents.dqn_sil.networks import Heads
from explore_agents.dqn_sil.settings import FIXED, DQNSILSettings
from explore_agents.maths import lambda_returns
from explore_agents.replay.buffer import Sequences

TERMS = ("q", "value", "imitation", "policy", "reward_count")


def targets(
    batch: Sequences,
    heads: Heads,
    q_rewards: NumpyArray,
    extrinsic: NumpyArray,
    spare_lives: NumpyArray,
    settings: DQNSILSettings,
) -> tuple[dict[str, NumpyArray], NumpyArray]:
    """What each step teaches, [L, B] by name, and how far its return beat what the Q head expected.

    `heads` are the target network's, for `batch.states`. Where `spare_lives`, the Q head does not mind losing one.
    """
    records, mask = batch.records, batch.mask
    goes_on = np.append(mask[1:], mask[:1], axis=0)  # the last row is not used
    traces = settings.td_lambda * goes_on
    q, values = (to_numpy(head.unflatten(0, (len(mask) + 1, -1))) for head in (heads.q, heads.value))

    survival = ~records["terminated"] * settings.life_discount ** records["life_lost"]
    discounts = settings.bonus_gamma * np.where(spare_lives, ~records["terminated"], survival)
    has_masks = "mask" in (records.dtype.names or ())
    allowed = np.concatenate([records["mask"][:1], records["next_mask"]]) if has_masks else None
    best = masked(q, allowed).max(axis=2)
    own = np.take_along_axis(q[:-1], records["action"][..., None], axis=2)[..., 0]
    q_returns = lambda_returns(q_rewards, discounts, best[1:], traces)

    policy = improved_policy(heads, None if allowed is None else allowed.reshape(len(heads.q), -1))
    return {
        "q": advantage_learning(q_returns, best[:-1], own, settings.advantage_learning),
        "value": lambda_returns(extrinsic, settings.gamma * survival, values[1:], traces),
        "policy": to_numpy(policy).reshape(q.shape)[:-1],
    }, (q_returns - best[:-1]).clip(0)


def improved_policy(heads: Heads, mask: NumpyArray | None) -> torch.Tensor:
    """π′ ∝ π·exp(clip(A/σ, −1, 1)), the target of Muesli (Hessel et al. 2021), with π first flattened a little.

    σ is a share of the state's own value, so a distant reward guides the policy as firmly as a near one.
    """
    logits = allowed_logits(heads.logits, mask)
    large = FIXED.large_advantage * heads.value.abs()[:, None] + FIXED.negligible_return
    gains = (_centred(heads.advantages, logits) / large).clamp(-1, 1)
    return ((1 - FIXED.logit_decay) * logits + gains).softmax(dim=1)


def _centred(advantages: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return advantages - (logits.detach().softmax(dim=1) * advantages).sum(dim=1, keepdim=True)


def loss(
    heads: Heads, rows: NumpyArray, uniform: int, settings: DQNSILSettings
) -> tuple[torch.Tensor, torch.Tensor]:
    """A minibatch's loss, and its terms as `TERMS` names them. The rows after the first `uniform` are imitated."""

    def column(name: str, index: slice = slice(uniform)) -> torch.Tensor:
        return to_tensor(rows[name][index].copy(), heads.q.device)

    action = column("action", slice(None))[:, None]
    q = nn.functional.huber_loss(heads.q.gather(1, action)[:uniform, 0], column("q"))
    counts = column("rewards_before", slice(None)).clamp(max=FIXED.reward_counts - 1)
    count = nn.functional.cross_entropy(heads.count_logits, counts)
    mask = rows["mask"] if "mask" in (rows.dtype.names or ()) else None
    logits = allowed_logits(heads.logits, mask)
    returns = heads.value + _centred(heads.advantages, logits).gather(1, action)[:, 0]
    value = nn.functional.huber_loss(returns[:uniform], column("value"))
    policy = nn.functional.cross_entropy(logits[:uniform], column("policy"))
    imitation = heads.q.new_zeros(())
    if len(rows) > uniform:
        imitation = nn.functional.cross_entropy(logits[uniform:], action[uniform:, 0])
    total = (
        FIXED.q_weight * q / (column("q").var(correction=0) + FIXED.q_variance_floor)
        + FIXED.value_weight * value
        + settings.imitation_weight * imitation
        + policy
        + FIXED.count_weight * count
    )
    return total, torch.stack([q, value, imitation, policy, count]).detach()


def allowed_logits(logits: torch.Tensor, mask: NumpyArray | None) -> torch.Tensor:
    return logits if mask is None else logits.masked_fill(to_tensor(~mask, logits.device), -1e9)


def novelty(bonus: NumpyArray, mean: float, mean_size: float) -> NumpyArray:
    """How far a bonus is above the recent mean, in units of its mean size: max((b − b̄)/mean|b|, 0).

    Known places then give nothing, so there is no gain in merely staying alive among them.
    """
    return np.asarray(((bonus - mean) / max(mean_size, 1e-30)).clip(0))


def advantage_learning(returns: NumpyArray, best: NumpyArray, own: NumpyArray, alpha: float) -> NumpyArray:
    """G − α·(max Q − Q(a)), which widens the gap below the best action (Baird 1999).

    A return that beat max Q is left as it is.
    """
    return np.asarray(returns - alpha * (best - own) * (returns < best))


class Scales(Stateful):
    stateful = ("bonus_count", "bonus_mean", "bonus_size", "largest_return")

    def __init__(self, envs: int, gamma: float) -> None:
        self.bonus_count, self.bonus_mean, self.bonus_size, self.largest_return = 0, 0.0, 0.0, 0.0
        self._gamma, self._returns = gamma, np.zeros(envs)

    def add_bonus(self, bonus: NumpyArray) -> None:
        if len(bonus):
            self.bonus_count += len(bonus)
            self.bonus_mean = moving_mean(self.bonus_mean, bonus, self.bonus_count, FIXED.mean_over)
            self.bonus_size = moving_mean(self.bonus_size, np.abs(bonus), self.bonus_count, FIXED.mean_over)

    def add_reward(self, reward: NumpyArray, first: NumpyArray) -> None:
        """Note a step of every env. Rewards discounted into the past add up to about what a return does."""
        self._returns = self._gamma * self._returns * ~first + reward
        self.largest_return = max(self.largest_return, float(np.abs(self._returns).max()))

    def novelty(self, bonus: NumpyArray) -> NumpyArray:
        return novelty(bonus, self.bonus_mean, self.bonus_size)

    def extrinsic(self, reward: NumpyArray) -> NumpyArray:
        """In units of the largest return."""
        return reward / (self.largest_return or 1.0)
