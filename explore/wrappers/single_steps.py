"""A fast path for one env under `count` or `simhash`, where batching a step costs ten times what counting it does."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode

from explore.bonuses.count import Count
from explore.bonuses.simhash import SimHash
from explore.core.arrays import NumpyArray, all_true
from explore.core.transitions import Transitions
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import CELL, ROOM, Coverage
from explore.reward import LOG_EVERY, IntrinsicReward
from explore.steps.decoder import RESET_KEYS, StepDecoder

_KEYS_TO_READ = frozenset({CELL, ROOM, *RESET_KEYS})
_NUMBERS, _FLAGS = (float, int, np.float64, np.float32), (bool, np.bool_)


class SingleSteps:
    """Counts a step at once if it is just as the spaces declare, and logs such steps together later.

    Any other step is left to the wrapper's usual path, which gives the same rewards and curves.
    """

    def __init__(self, decoder: StepDecoder, intrinsic: IntrinsicReward, coverage: Coverage) -> None:
        self._decoder, self._intrinsic, self._coverage = decoder, intrinsic, coverage
        self._obs, self._action = _Form(decoder.observations.space), _Form(decoder.actions.space)
        self._pending: list[tuple[NumpyArray, float, bool, int, float, float]] = []
        intrinsic.logger.before_writing.insert(0, self.log)

    @staticmethod
    def suits(decoder: StepDecoder, intrinsic: IntrinsicReward) -> bool:
        bonus = intrinsic.bonus
        return (
            isinstance(decoder.observations.space, spaces.Box | spaces.Discrete)
            and not bonus.observations.images
            and (type(bonus) is Count or (type(bonus) is SimHash and bonus.reads_arrays))
            and bonus.counts_states
            and not bonus.identity().get("key")  # a user's function must run in torch's default modes
        )

    def takes(self, action: Any) -> bool:
        """Whether the coming step may be plain. One after which something is due is not."""
        intrinsic, decoder = self._intrinsic, self._decoder
        steps = intrinsic.steps + 1
        return (
            self._action.fits(action)
            and decoder.mode is AutoresetMode.DISABLED
            and decoder.is_running
            and steps % LOG_EVERY > 0
            and steps % intrinsic.update_every > 0
            and not (intrinsic.normalize or isinstance(intrinsic.beta, str) or intrinsic.log.probes.batches)
            and intrinsic.bonus._is_warmed_up
        )

    def reward(self, result: Any, extrinsic_coef: float) -> float | None:
        """The intrinsic reward of what `env.step` returned. None if that is not plain, and nothing has changed."""
        if type(result) is not tuple or len(result) != 5:
            return None
        obs, reward, terminated, truncated, info = result
        if not (
            self._obs.fits(obs)
            and type(reward) in _NUMBERS
            and type(terminated) in _FLAGS
            and type(truncated) in _FLAGS
            and type(info) is dict
            and _KEYS_TO_READ.isdisjoint(info)
        ):
            return None
        intrinsic, rows = self._intrinsic, np.array(obs, self._obs.dtype)[None]
        bonus: Any = intrinsic.bonus
        beta = intrinsic.beta_now
        earlier = bonus.counter.table.add_one(bonus.state_keys(rows)) - 1
        bonus.last_counts, intrinsic.last_raw, raw, scaled = _rewards(earlier, beta)
        intrinsic.steps += 1
        first = self._decoder.step_alone(rows, terminated or truncated)
        if callable(intrinsic.beta):
            intrinsic.logger.set("bonus/beta", beta)
        self._pending.append((rows, extrinsic_coef * float(reward), first, earlier, raw, scaled))
        return scaled

    def log(self) -> None:
        if not self._pending:
            return
        (rows, rewards, first, counts, raw, scaled), self._pending = zip(*self._pending, strict=True), []
        obs, valid = np.concatenate(rows), np.ones((len(rows), 1), bool)
        steps = Transitions(None, None, obs[:, None], np.array(first)[:, None])
        bonuses, intrinsic = np.array([raw, scaled], np.float32)[..., None]
        self._intrinsic.log.add_steps(steps, valid, bonuses, intrinsic, np.array(counts))
        log_extrinsic_reward(self._intrinsic.logger, np.array(rewards))
        self._coverage.add(obs[None], valid[:, 0], {})


@functools.lru_cache(4096)
def _rewards(earlier: int, beta: float) -> tuple[NumpyArray, NumpyArray, float, float]:
    """`last_counts` and `last_raw`, which are shared and so read-only, then the bonus and the intrinsic reward."""
    raw = 1 / np.sqrt(np.float32(earlier) + 1)
    return (
        np.broadcast_to(earlier, 1),
        np.broadcast_to(raw, (1, 1)),
        float(raw),
        float(np.float32(beta * float(raw))),
    )


class _Form:
    """Tells whether a value is exactly what a Box or a Discrete space declares."""

    def __init__(self, space: Space[Any]) -> None:
        self.dtype, self._shape = (
            np.dtype(space.dtype),
            space.shape if isinstance(space, spaces.Box) else None,
        )
        is_discrete = isinstance(space, spaces.Discrete)
        self._choices = range(space.start, space.start + space.n) if is_discrete else range(0)  # type: ignore[attr-defined]

    def fits(self, value: Any) -> bool:
        if type(value) is not np.ndarray:
            return type(value) in (int, np.int64) and int(value) in self._choices
        if value.shape != self._shape or value.dtype != self.dtype:
            return False
        if value.ndim == 1 and len(value) <= 32:
            return math.isfinite(sum(value.tolist()))
        return all_true(np.isfinite(value))
