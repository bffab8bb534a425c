"""A fast path for a vector env that gives CUDA tensors: the host reads them back only now and then."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from explore.bonuses.auto import Auto
from explore.bonuses.count import Count
from explore.bonuses.disagreement import Disagreement
from explore.bonuses.e3b import E3B
from explore.bonuses.icm import ICM
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.tiles import Tiles
from explore.core.arrays import Constants, NumpyArray, Tree, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore.core.modes import in_default_modes
from explore.core.transitions import Batch, Transitions
from explore.logs.bonus_curves import log_extrinsic_reward
from explore.logs.coverage import Coverage
from explore.networks.statistics import ReturnScale
from explore.reward import IntrinsicReward
from explore.spaces import Categories, Codec, Leaf
from explore.steps.decoder import StepDecoder
from explore.steps.infos import final_observations

Tensors = list[torch.Tensor]
READ_EVERY = 64
"""Steps between reading back curves, checks and the statistics of beta="auto"."""


class DeviceSteps:
    """Stands in for a wrapper's decoder and `IntrinsicReward.observe`, until `hand_back`."""

    def __init__(
        self, decoder: StepDecoder, intrinsic: IntrinsicReward, coverage: Coverage, device: torch.device
    ) -> None:
        self._host, self._intrinsic, self._coverage = decoder, intrinsic, coverage
        self._bonus = chosen(intrinsic.bonus)
        self._decoder = DeviceDecoder(decoder, self._bonus.observations, device)
        self._scale = DeviceScale(intrinsic.scale, decoder.num_envs, device)
        self._records: Tensors = []
        self._losses: list[dict[str, torch.Tensor]] = []
        self._updated_at = intrinsic.steps
        self._latest: tuple[Batch, Any, bool] | None = None

    @staticmethod
    def suits(decoder: StepDecoder, intrinsic: IntrinsicReward, device: torch.device) -> bool:
        bonus = chosen(intrinsic.bonus)
        resets_itself = decoder.mode is AutoresetMode.SAME_STEP or (
            decoder.mode is AutoresetMode.NEXT_STEP and decoder.declared
        )
        return resets_itself and bonus._has_its_ranges and stays_on(device, bonus)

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
        raw, counts = visit(bonus, batch, step)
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
            self._losses.append(update(bonus))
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


def _flags(step: "DeviceStep") -> tuple[torch.Tensor, ...]:
    return step.first, step.valid, step.unseen, step.faulty


Tensors = list[torch.Tensor]


class DeviceStep(NamedTuple):
    """Flags are bool [N]."""

    transitions: Transitions
    """[1, N]. A row that is not valid repeats its env's last valid one, so that networks can learn from all."""
    first: torch.Tensor
    valid: torch.Tensor
    unseen: torch.Tensor
    """The rows whose last state the env withheld."""
    faulty: torch.Tensor
    """The rows with NaN, infinity or a value outside a discrete space."""


class DeviceDecoder:
    """Takes over from a `StepDecoder` whose mode is same-step or next-step, until `hand_back`."""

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
        blank = [to_tensor(_some_value(leaf), device).expand(host.num_envs, *leaf.shape) for leaf in leaves]
        still = [*self._obs, *blank[len(self._obs) : -len(self._obs)], *self._obs]
        self._last_valid = _chosen(self._faulty(still), blank, still)

    def hand_back(self) -> None:
        flags = (to_numpy(flags).copy() for flags in (self._first, self._finished))
        self._host.go_on_from([to_numpy(tensor) for tensor in self._obs], *flags)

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
        host, same_step = self._host, self._host.mode is AutoresetMode.SAME_STEP
        final = final_observations(info) if same_step else None
        now = self.read(host.observations, obs)
        last = now if final is None else self.read(host.observations, final)
        if now is None or last is None:
            return None
        reached = now if final is None else _chosen(done, last, now)
        first, filler = self._first & ~self._finished, self._finished
        unseen = done if same_step and final is None else torch.zeros_like(done)
        rows = [*self._obs, *action, *reached]
        faulty = self._faulty(rows) & ~(filler | unseen)
        valid = ~(filler | unseen | faulty)
        rows = self._last_valid = _chosen(valid, rows, self._last_valid)
        self._obs = now
        self._first, self._finished = (done, filler) if same_step else (filler, done & ~filler)
        rows, count = [tensor[None] for tensor in rows], len(now)
        join = host.observations.join
        steps = Transitions(join(rows[:count]), host.actions.join(rows[count:-count]), join(rows[-count:]))
        return DeviceStep(steps, first, valid, unseen, faulty)

    def _faulty(self, rows: Tensors) -> torch.Tensor:
        return torch.stack([self._faults(limits, rows[index]) for index, limits in self._limits.items()]).any(
            dim=0
        )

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


def _some_value(leaf: Leaf) -> NumpyArray:
    return np.zeros_like(leaf.low).clip(leaf.low, leaf.high).astype(leaf.dtype).reshape(leaf.shape)


def _casts_safely(dtype: Any, leaf: Leaf) -> bool:
    """The host checks any other cast. torch has no arithmetic for unsigned types wider than a byte."""
    if leaf.dtype.kind == "f" or (leaf.dtype == np.int64 and not dtype.is_floating_point):
        return True
    return dtype == getattr(torch, leaf.dtype.name) and (leaf.dtype.kind != "u" or leaf.dtype == np.uint8)


def chosen(bonus: Bonus) -> Bonus:
    """`auto` only passes steps on to the bonus that it chose."""
    return bonus.parts[0] if type(bonus) is Auto else bonus


def stays_on(device: torch.device, bonus: Bonus) -> bool:
    """A subclass may do anything in its hooks, so none qualifies."""
    kind, here = type(bonus), torch.empty(0, device=bonus.device).device == device
    if isinstance(bonus, Count | SimHash):
        plain = bonus.counts_states and bonus.counter.identity()["sketch_megabytes"] is None
        return plain and (here if kind is SimHash else kind is Count and bonus.has_tensor_keys)  # type: ignore[union-attr]
    if kind is Tiles:
        return bonus.observations.reading > 1
    return kind in (RND, ICM, Disagreement, E3B) and here


@in_default_modes
def visit(bonus: Bonus, batch: Batch, step: DeviceStep) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Each row's bonus and, from a count, its earlier visits. Rows that are not valid get anything."""
    if isinstance(bonus, Count | SimHash):
        counts = bonus.counter.visits_on_device(bonus.tensor_keys(batch.next_obs), step.valid)
        return 1 / (counts.float() + bonus.counter.offset).sqrt(), counts
    if isinstance(bonus, Tiles):
        return bonus.visit_on_device(batch, step.first, step.valid)
    if isinstance(bonus, E3B):
        return bonus.visit_on_device(batch, step.first, step.valid), None
    return torch.as_tensor(bonus.visit(batch)), None


def update(bonus: Bonus) -> dict[str, torch.Tensor]:
    """`bonus.update()`, with the losses left on the device."""
    if not isinstance(bonus, RND | ICM | Disagreement | E3B):
        return {}
    with bonus.trainer.losses_as_tensors():
        return dict(bonus.update())  # type: ignore[arg-type]


class DeviceScale:
    """Takes over from `host`, and brings it up to date in `hand_back`."""

    def __init__(self, host: ReturnScale, envs: int, device: torch.device) -> None:
        self._host = host
        self._returns = to_tensor(host.returns if len(host.returns) == envs else np.zeros(envs), device)
        self._sums = to_tensor(
            np.array([host.count, host.mean, host.squared_deviations, host.squared_rewards]), device
        )

    def advance(self, rewards: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """Scale one step's rewards, which are 0 where they are not valid."""
        (count, mean, squared_deviations, squared_rewards), rewards = self._sums, rewards.double()
        deviation = (squared_deviations / count.clamp(min=1)).sqrt().clamp(min=1e-30)
        scaled: torch.Tensor = rewards / ((squared_rewards + rewards**2) / (count + 1)).sqrt().maximum(
            deviation
        )
        self._returns = torch.where(valid, self._host.gamma * self._returns + rewards, self._returns)
        shifts, count = (self._returns - mean) * valid, count + valid.sum()
        mean = mean + shifts.sum() / count.clamp(min=1)
        squared_deviations = squared_deviations + (shifts * (self._returns - mean)).sum()
        self._sums = torch.stack([count, mean, squared_deviations, squared_rewards + (rewards**2).sum()])
        return scaled

    def hand_back(self) -> None:
        host, numbers = self._host, to_numpy(torch.cat([self._sums, self._returns]))
        count, host.mean, host.squared_deviations, host.squared_rewards = numbers[:4].tolist()
        host.count, host.returns = round(count), numbers[4:].copy()
