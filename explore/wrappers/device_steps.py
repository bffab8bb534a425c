"""A fast path for a vector env that gives CUDA tensors: the host reads them back only now and then."""

import warnings
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.boundary.autoreset import StepDecoder
from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.errors import InputError
from explore.core.transitions import Batch, Transitions
from explore.device import bonuses
from explore.device.decoder import DeviceDecoder, DeviceStep, Tensors
from explore.device.scale import DeviceScale
from explore.logs.bonus_log import log_extrinsic_reward
from explore.logs.coverage import Coverage
from explore.reward import IntrinsicReward

READ_EVERY = 64
"""Steps between reading back curves, checks and the statistics of beta="auto"."""


class DeviceSteps:
    """Stands in for a wrapper's decoder and `IntrinsicReward.observe`, until `hand_back`."""

    def __init__(
        self, decoder: StepDecoder, intrinsic: IntrinsicReward, coverage: Coverage, device: torch.device
    ) -> None:
        self._host, self._intrinsic, self._coverage = decoder, intrinsic, coverage
        self._bonus = bonuses.chosen(intrinsic.bonus)
        self._decoder = DeviceDecoder(decoder, self._bonus.observations, device)
        self._scale = DeviceScale(intrinsic.scale, decoder.num_envs, device)
        self._records: Tensors = []
        self._losses: list[dict[str, torch.Tensor]] = []
        self._updated_at = intrinsic.steps
        self._latest: tuple[Batch, Any, bool] | None = None

    @staticmethod
    def suits(decoder: StepDecoder, intrinsic: IntrinsicReward, device: torch.device) -> bool:
        bonus = bonuses.chosen(intrinsic.bonus)
        resets_itself = decoder.mode is AutoresetMode.SAME_STEP or (
            decoder.mode is AutoresetMode.NEXT_STEP and decoder.declared
        )
        return resets_itself and bonus._has_its_ranges and bonuses.stays_on(device, bonus)

    def action(self, actions: Tree) -> Tensors | None:
        """A copy of `actions`, if they are on the device."""
        return self._decoder.read(self._host.actions, actions)

    def host_action(self, action: Tensors) -> Tree:
        return self._host.checked_action(self._host.actions.join(action))

    def reward(self, action: Tensors, result: Any, extrinsic_coef: float) -> torch.Tensor | None:
        """The intrinsic rewards, [N]. None, with nothing changed, unless all of `result` is on the device."""
        intrinsic, bonus, envs = self._intrinsic, self._bonus, self._host.num_envs
        if len(result) != 5 or not all(self._decoder.holds(part, (envs,)) for part in result[1:4]):
            return None
        reward, terminated, truncated = (part.detach().reshape(envs) for part in result[1:4])
        step = self._decoder.step(action, result[0], terminated.bool() | truncated.bool(), result[4])
        if step is None:
            return None
        batch = Batch(step.transitions, bonus.observations, bonus.actions, self._decoder.device, check=False)
        raw, counts = bonuses.visit(bonus, batch, step)
        bonus._watch(batch)
        raw = raw.where(step.valid, 0)
        normalised = self._scale.advance(raw, step.valid) if intrinsic.normalize else raw.double()
        scaled = (intrinsic.beta_now * normalised).float()
        numbers = raw, normalised, scaled, extrinsic_coef * reward, raw if counts is None else counts
        self._records.append(torch.stack([part.float() for part in (*numbers, *_flags(step))]))
        self._latest = batch, result[4], counts is not None
        # Until the next reading back, every row is taken to be valid.
        intrinsic.steps += envs
        if intrinsic.steps // intrinsic.update_every > self._updated_at // intrinsic.update_every:
            self._updated_at = intrinsic.steps
            self._losses.append(bonuses.update(bonus))
        if len(self._records) >= READ_EVERY:
            self._read_back()
        return scaled

    def hand_back(self) -> None:
        self._decoder.hand_back()
        try:
            self._read_back()
        except InputError as error:  # about an earlier step, which must not cost the caller a save or a reset
            warnings.warn(str(error), stacklevel=1)

    def _read_back(self) -> None:
        if self._latest is None:
            return
        intrinsic, logger, (batch, info, counting) = self._intrinsic, self._intrinsic.logger, self._latest
        records = to_numpy(torch.stack(self._records, dim=1))
        raw, normalised, scaled, extrinsic, counts = records[:5]
        first, valid, unseen, faulty = records[5:].astype(bool)
        self._records, self._latest = [], None
        self._scale.hand_back()
        intrinsic.steps -= int(np.count_nonzero(~valid))
        intrinsic.last_raw = raw[-1:]
        intrinsic.bonus.last_counts = counts[-1, valid[-1]].astype(np.int64) if counting else None
        self._bonus._take_units()
        if unseen.any():
            self._host.warn_of_unseen()
        self._check(faulty, raw, extrinsic[valid])

        for time in range(len(raw) if intrinsic.auto else 0):
            intrinsic.auto.add(normalised[time, valid[time]], extrinsic[time, valid[time]].astype(float))  # type: ignore[union-attr]
        if not isinstance(intrinsic.beta, int | float):
            logger.set("bonus/beta", intrinsic.beta_now)
        for rows, shown in ((slice(-1), None), (slice(-1, None), batch.steps.next_obs)):
            steps, earlier = Transitions(None, None, shown, first[rows]), counts[rows][valid[rows]]
            intrinsic.log.add_steps(
                steps, valid[rows], raw[rows], scaled[rows], earlier if counting else None
            )
        log_extrinsic_reward(logger, extrinsic)
        self._coverage.add(batch.steps.next_obs, valid[-1], info)
        self._log_losses()
        logger.write(intrinsic.steps)

    def _check(self, faulty: NumpyArray, raw: NumpyArray, extrinsic: NumpyArray) -> None:
        if faulty.any():
            time, env = np.argwhere(faulty)[0].tolist()
            raise InputError(
                f"{len(faulty) - 1 - time} steps ago, the observation or action of env {env} held NaN, infinity or "
                "a value outside its space. Such steps got no bonus, and nothing was learned from them."
            )
        if not np.isfinite(raw).all():
            raise InputError(f"{type(self._intrinsic.bonus).__name__} returned NaN or infinity.")
        if self._intrinsic.auto is not None and not np.isfinite(extrinsic).all():
            raise InputError("beta='auto' follows the env's rewards, and one was NaN or infinite.")

    def _log_losses(self) -> None:
        losses, self._losses = [each for each in self._losses if each], []
        if losses:
            means = torch.stack([torch.stack(list(each.values())) for each in losses]).mean(dim=0)
            self._intrinsic.logger.add_losses(dict(zip(losses[0], means.tolist(), strict=True)))


def _flags(step: DeviceStep) -> tuple[torch.Tensor, ...]:
    return step.first, step.valid, step.unseen, step.faulty
