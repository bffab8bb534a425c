"""A fast path for one env under `count` or `simhash`, where batching a step costs ten times what counting it does."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from explore.core.arrays import NumpyArray, Tree, all_true
from explore.core.transitions import Transitions
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import CELL, ROOM, Coverage
from explore.reward import LOG_EVERY, IntrinsicReward
from explore.steps.decoder import RESET_KEYS, StepDecoder
from explore.steps.values import Form

_KEYS_TO_READ = frozenset({CELL, ROOM, *RESET_KEYS})


class SingleSteps:
    """A `FastPath` that counts a step at once if it is just as the spaces declare, and logs it later."""

    def __init__(self, decoder: StepDecoder, intrinsic: IntrinsicReward, coverage: Coverage) -> None:
        self._decoder = decoder
        self._intrinsic = intrinsic
        self._coverage = coverage
        self._dtype = decoder.observations.leaves[0].dtype
        self._obs = Form(decoder.observations.space)
        self._actions = Form(decoder.actions.space)
        both = decoder.observations.space, decoder.actions.space
        is_simple = all(isinstance(space, spaces.Box | spaces.Discrete) for space in both)
        bonus = intrinsic.bonus
        self._visit = bonus.single_step_observer() if is_simple and not bonus.observations.images else None
        self._pending: list[tuple[NumpyArray, bool, float, int, float, float]] = []
        intrinsic.logger.before_writing.insert(0, self.sync)

    def accepts(self, action: Any) -> bool:
        """A step after which curves or an update are due takes the usual path."""
        intrinsic = self._intrinsic
        warm_up = intrinsic.bonus.range_warm_up
        self._action = action
        return (
            self._visit is not None
            and self._actions.fits(action)
            and _is_finite(action)
            and self._decoder.mode is AutoresetMode.DISABLED
            and self._decoder.is_running
            and (intrinsic.steps + 1) % LOG_EVERY > 0
            and (intrinsic.steps + 1) % intrinsic.update_every > 0
            and not (intrinsic.normalize or isinstance(intrinsic.beta, str) or intrinsic.log.probes.batches)
            and (warm_up is None or warm_up.is_over)
        )

    def action(self) -> Tree:
        return self._action

    def rewards(self, result: Any, extrinsic_coef: float) -> tuple[Any, Any] | None:
        if not self._obs.is_plain_step(result):
            return None
        obs, reward, terminated, truncated, info = result
        if self._visit is None or not (_KEYS_TO_READ.isdisjoint(info) and _is_finite(obs)):
            return None
        next_obs = np.array(obs, self._dtype)[None]
        visits, raw = self._visit(next_obs)
        intrinsic = self._intrinsic.scale_step(raw)
        first = self._decoder.step_alone(next_obs, terminated or truncated)
        self._pending.append((next_obs, first, extrinsic_coef * float(reward), visits, raw, intrinsic))
        return (reward,), (intrinsic,)

    def sync(self) -> None:
        if not self._pending:
            return
        next_obs, *numbers = zip(*self._pending, strict=True)
        self._pending = []
        first, extrinsic, visits, raw, intrinsic = (np.array(column)[:, None] for column in numbers)
        steps = Transitions(None, None, None, first, np.ones_like(first), reward=extrinsic)
        self._intrinsic.catch_up(steps, raw.astype(np.float32), intrinsic.astype(np.float32), visits[:, 0])
        log_extrinsic_reward(self._intrinsic.logger, extrinsic)
        self._coverage.add(np.concatenate(next_obs)[None], steps.valid[:, 0], {})


def _is_finite(value: Any) -> bool:
    if type(value) is not np.ndarray:
        return True
    if value.ndim == 1 and len(value) <= 32:  # Python is quicker than NumPy for a few
        return math.isfinite(sum(value.tolist()))
    return all_true(np.isfinite(value))
