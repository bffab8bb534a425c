"""A fast path for a vector env that gives CUDA tensors: the host reads them only now and then."""

import warnings
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.core.arrays import Constants, Tree, to_numpy, to_tensor
from explore.core.bonus import Bonus, DeviceVisit
from explore.core.errors import InputError
from explore.core.modes import in_default_modes
from explore.core.transitions import Batch, CheckedTransitions, Transitions
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import Coverage
from explore.reward import IntrinsicReward
from explore.spaces import Categories, Codec, Leaf
from explore.steps.decoder import StepDecoder
from explore.steps.infos import final_observations
from explore.steps.values import device_of

Tensors = list[torch.Tensor]
SYNC_EVERY = 64
"""Steps between syncs to the host, which bring curves, checks and the statistics of beta="auto" up to date."""


class _Record(NamedTuple):
    """What the host will need of a step, each [N]."""

    raw: Any
    intrinsic: Any
    extrinsic: Any
    counts: Any
    first: Any
    valid: Any
    missing: Any
    faulty: Any


class DeviceSteps:
    """A `FastPath` that decodes and scores steps on the device.

    At each sync, beta="auto" catches up, errors are raised, and coverage is given the latest step alone.
    """

    _bonus: Bonus

    def __init__(self, decoder: StepDecoder, intrinsic: IntrinsicReward, coverage: Coverage) -> None:
        self._host = decoder
        self._intrinsic = intrinsic
        self._coverage = coverage
        self.decoder: DeviceDecoder | None = None
        """None while steps take the usual path."""
        self._host_steps_left = 1
        self._action: Tensors | None = None
        self._records: Tensors = []
        self._losses: list[dict[str, Any]] = []

    def accepts(self, actions: Tree) -> bool:
        if self.decoder is None and type(actions) is not np.ndarray:
            self._start(device_of(actions))
        self._action = None if self.decoder is None else self.decoder.read(self._host.actions, actions)
        return self._action is not None

    def action(self) -> Tree:
        return self._host.actions.join(self._action or [])

    def rewards(self, result: Any, extrinsic_coef: float) -> tuple[Any, Any] | None:
        step = self._decoded(result)
        if step is None:
            self._host_steps_left = SYNC_EVERY  # moving tables there and back costs more than a few steps
            return None
        bonus = self._bonus
        batch = Batch(step.transitions, bonus.observations, bonus.actions, step.valid.device)
        raw, counts = _visit(bonus, batch, step)
        raw = raw.where(step.valid, 0)
        intrinsic = self._intrinsic.scale_step(raw[None], step.valid[None])[0]
        extrinsic = result[1].detach().reshape(-1)
        flags = step.first, step.valid, step.missing, step.faulty
        earlier = raw if counts is None else counts
        record = _Record(raw, intrinsic, extrinsic_coef * extrinsic, earlier, *flags)
        self._records.append(torch.stack([part.float() for part in record]))
        self._latest = batch.steps.next_obs, result[4], counts is not None
        if self._intrinsic.take_due_update():
            trainer = getattr(bonus, "trainer", None)
            with nullcontext() if trainer is None else trainer.losses_as_tensors():
                self._losses.append(bonus.update())
        if len(self._records) >= SYNC_EVERY:
            self._log()
        return result[1].reshape(-1), intrinsic

    def sync(self) -> None:
        if self.decoder is None:
            return
        self.decoder.sync()
        self.decoder = None
        try:
            self._log()
        except InputError as error:  # about an earlier step, which must not cost the caller a save or a reset
            warnings.warn(str(error), stacklevel=1)

    def _start(self, device: torch.device | None) -> None:
        if device is None or device.type != "cuda" or not self._host.has_started:
            return
        self._host_steps_left -= 1
        mode = self._host.mode
        is_declared = mode is AutoresetMode.NEXT_STEP and self._host.declared
        if self._host_steps_left >= 0 or not (is_declared or mode is AutoresetMode.SAME_STEP):
            return
        bonus = self._intrinsic.bonus.device_part(device)
        if bonus is not None and bonus.range_warm_up is not None and bonus.range_warm_up.has_ranges:
            self._bonus = bonus
            self.decoder = DeviceDecoder(self._host, bonus.observations, device)

    def _decoded(self, result: Any) -> "DeviceStep | None":
        """None, with nothing changed, unless all of `result` is on the device."""
        assert self.decoder is not None
        envs = self._host.num_envs
        if len(result) != 5 or not all(self.decoder.holds(part, (envs,)) for part in result[1:4]):
            return None
        obs, _, terminated, truncated, info = result
        done = terminated.reshape(envs).bool() | truncated.reshape(envs).bool()
        return self.decoder.step(self._action or [], obs, done, info)

    def _log(self) -> None:
        if not self._records:
            return
        columns = to_numpy(torch.stack(self._records, dim=1))
        self._records = []
        record = _Record(*columns[:4], *columns[4:].astype(bool))
        intrinsic, valid = self._intrinsic, record.valid
        next_obs, info, has_counts = self._latest
        intrinsic.bonus.last_counts = record.counts[-1, valid[-1]].astype(np.int64) if has_counts else None
        if self._bonus.range_warm_up is not None:
            self._bonus.range_warm_up.take_scales()
        self._bonus.sync_device()
        if record.missing.any():
            self._host.warn_of_missing_final_obs()
        # Rows that the error below is about must not reach the curves or beta="auto".
        finite = np.isfinite(record.raw) & np.isfinite(record.extrinsic)
        steps = Transitions(None, None, None, record.first, valid & finite, reward=record.extrinsic)
        counts = record.counts[steps.valid] if has_counts else None
        intrinsic.catch_up(steps, record.raw, record.intrinsic, counts)
        self._check(record)
        intrinsic.log.add_frames(next_obs, record.raw[-1:], valid[-1:])
        log_extrinsic_reward(intrinsic.logger, record.extrinsic)
        self._coverage.add(next_obs, valid[-1], info)
        self._log_losses()
        intrinsic.logger.write(intrinsic.steps)

    def _check(self, record: _Record) -> None:
        if record.faulty.any():
            time, env = np.argwhere(record.faulty)[0].tolist()
            raise InputError(
                f"{len(record.faulty) - 1 - time} steps ago, the observation or action of env {env} held NaN, infinity "
                "or a value outside its space. Such steps got no bonus, and nothing was learned from them."
            )
        if not np.isfinite(record.raw).all():
            raise InputError(f"{type(self._intrinsic.bonus).__name__} returned NaN or infinity.")
        if self._intrinsic.auto is not None and not np.isfinite(record.extrinsic[record.valid]).all():
            raise InputError("beta='auto' follows the env's rewards, and one was NaN or infinite.")

    def _log_losses(self) -> None:
        losses = [each for each in self._losses if each]
        self._losses = []
        if losses:
            means = torch.stack([torch.stack(list(each.values())) for each in losses]).mean(dim=0)
            self._intrinsic.logger.add_losses(dict(zip(losses[0], means.tolist(), strict=True)))


@in_default_modes
def _visit(bonus: Bonus, batch: Batch, step: "DeviceStep") -> DeviceVisit:
    visit = bonus.visit_on_device(batch, step.first, step.valid)
    if bonus.range_warm_up is not None:
        bonus.range_warm_up.watch(batch)
    return visit


class DeviceStep(NamedTuple):
    """Flags are bool [N]."""

    transitions: Transitions
    """[1, N]. A row that is not valid repeats its env's last valid one, so that networks can learn from all."""
    first: torch.Tensor
    valid: torch.Tensor
    missing: torch.Tensor
    """The rows whose last state the env withheld."""
    faulty: torch.Tensor
    """The rows with NaN, infinity or a value outside a discrete space."""


class DeviceDecoder:
    """The twin of a same-step or next-step `StepDecoder`, in which no array changes its shape with the data."""

    def __init__(self, host: StepDecoder, used: Codec, device: torch.device) -> None:
        """Only the leaves of the observation that are `used` are checked."""
        self._host, self.device = host, device
        self._obs = [to_tensor(array, device) for array in host.observations.split(host.obs)]
        self._first, self._finished = to_tensor(host.first, device), to_tensor(host.resetting, device)
        leaves = [*host.observations.leaves, *host.actions.leaves, *host.observations.leaves]
        paths = {leaf.path for leaf in used.leaves}
        self._limits = {
            index: Constants(leaf.low, leaf.high) if isinstance(leaf, Categories) else None
            for index, leaf in enumerate(leaves)
            if leaf.path in paths or leaf in host.actions.leaves
        }
        blank = [to_tensor(leaf.some_value(), device).expand(host.num_envs, *leaf.shape) for leaf in leaves]
        still = [*self._obs, *blank[len(self._obs) : -len(self._obs)], *self._obs]
        self._last_valid = _chosen(self._faulty(still), blank, still)

    def sync(self) -> None:
        flags = (to_numpy(flags).copy() for flags in (self._first, self._finished))
        self._host.resume([to_numpy(tensor) for tensor in self._obs], *flags)

    def read(self, codec: Codec, tree: Tree) -> Tensors | None:
        """A copy of each leaf in its own dtype. None unless all are on the device, with a row for each env."""
        try:
            arrays = codec.split(tree)
        except (InputError, TypeError):  # such as a list of tensors
            return None
        tensors = []
        for leaf, array in zip(codec.leaves, arrays, strict=True):
            shape = (self._host.num_envs, *leaf.shape)
            if not self.holds(array, shape) or not _casts_safely(array.dtype, leaf):
                return None
            tensors.append(leaf.tensor(array).reshape(shape).clone())
        return tensors

    def holds(self, array: Any, shape: tuple[int, ...]) -> bool:
        return (
            isinstance(array, torch.Tensor)
            and array.device == self.device
            and [size for size in array.shape if size != 1] == [size for size in shape if size != 1]
        )

    def step(self, action: Tensors, obs: Tree, done: torch.Tensor, info: Any) -> DeviceStep | None:
        """None, with nothing changed, if the observations are not as `read` needs them."""
        host = self._host
        same_step = self._host.mode is AutoresetMode.SAME_STEP
        final = final_observations(info) if same_step else None
        now = self.read(host.observations, obs)
        last = now if final is None else self.read(host.observations, final)
        if now is None or last is None:
            return None
        reached = now if final is None else _chosen(done, last, now)
        first = self._first & ~self._finished
        resetting = self._finished
        missing = done if same_step and final is None else torch.zeros_like(done)
        rows = [*self._obs, *action, *reached]
        faulty = self._faulty(rows) & ~(resetting | missing)
        valid = ~(resetting | missing | faulty)
        rows = self._last_valid = _chosen(valid, rows, self._last_valid)
        self._obs = now
        self._first, self._finished = (done, resetting) if same_step else (resetting, done & ~resetting)
        rows, count = [tensor[None] for tensor in rows], len(now)
        join = host.observations.join
        steps = CheckedTransitions(
            join(rows[:count]), host.actions.join(rows[count:-count]), join(rows[-count:])
        )
        return DeviceStep(steps, first, valid, missing, faulty)

    def _faulty(self, rows: Tensors) -> torch.Tensor:
        faults = [self._faults(limits, rows[index]) for index, limits in self._limits.items()]
        return torch.stack(faults).any(dim=0)

    def _faults(self, limits: Constants | None, tensor: torch.Tensor) -> torch.Tensor:
        values = tensor.reshape(len(tensor), -1)
        if limits is not None:
            low, high = limits.on(self.device)
            return ((values < low) | (values > high)).any(dim=1)
        return ~values.isfinite().all(dim=1) if values.is_floating_point() else torch.zeros_like(self._first)


def _chosen(rows: torch.Tensor, these: Tensors, others: Tensors) -> Tensors:
    return [
        torch.where(rows.view(-1, *[1] * (this.ndim - 1)), this, other)
        for this, other in zip(these, others, strict=True)
    ]


def _casts_safely(dtype: Any, leaf: Leaf) -> bool:
    """The host checks any other cast. torch has no arithmetic for unsigned types wider than a byte."""
    if leaf.dtype.kind == "f" or (leaf.dtype == np.int64 and not dtype.is_floating_point):
        return True
    return dtype == getattr(torch, leaf.dtype.name) and (leaf.dtype.kind != "u" or leaf.dtype == np.uint8)
