"""Running PPO's network on the envs' observations, with its recurrent state and its uploads to a GPU."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.core.transitions import Transitions
from explore.networks.layers import computing_in
from explore_agents.core.collector import Collector, Step
from explore_agents.networks.distributions import Gaussian, PinkNoise
from explore_agents.ppo.learner import Learner
from explore_agents.ppo.networks import ActorCritic
from explore_agents.ppo.rollout import Rollout


class Actor:
    """Gives a rollout its columns. Each env's are those of the learner that plays it.

    Args:
        learners: one, or the exploiter and the explorer. Methods take `exploring`, which says whose each row is.
        upload: whether frames go to the device whole, because the bonus wants them there too.
    """

    def __init__(
        self, learners: Sequence[Learner], collector: Collector, dtype: torch.dtype, upload: bool
    ) -> None:
        self._learners, self._collector, self._dtype = learners, collector, dtype
        self._model, self._features = learners[0].model, learners[0].features
        self._uploads = Uploads(self._features.device if upload else None)
        self._memory = (
            None if self._model.memory is None else self._model.empty_memory(collector.env.num_envs)
        )
        self._noise = PinkNoise(collector.env.num_envs, self._model.policy.width)

    def refresh(self) -> None:
        """Call whenever the weights have changed."""
        self._outputs = {learner: acting_function(learner.model) for learner in self._learners}
        self._samplers = {learner: learner.model.policy.sampler() for learner in self._learners}
        policy = self._learners[-1].model.policy
        is_pink = len(self._learners) > 1 and isinstance(policy, Gaussian)
        self._explorer_deviation = policy.deviation if is_pink else None

    @torch.no_grad()
    def act(self, exploring: NumpyArray, rng: np.random.Generator) -> dict[str, Any]:
        """A rollout's columns for the observations to act in: the network's inputs, outputs, state and actions."""
        collector, distribution = self._collector, self._model.policy
        first, packed = collector.decoder.first, self._packed(collector.obs)
        columns: dict[str, Any] = {"packed": packed}
        if self._memory is not None:
            columns |= {"memory": self._memory.clone(), "first": first}
        if collector.mask is not None:
            columns["penalties"] = distribution.penalties(collector.mask)
        results = []
        for learner, rows, index in self._parts(exploring):
            inputs = learner.features.unpack([part[index] for part in packed], self._dtype)
            with computing_in(self._dtype, self._features.device):
                if self._memory is None:
                    outputs = self._outputs[learner](inputs)
                else:
                    *heads, self._memory[index] = learner.model.step(inputs, self._memory[index], first[rows])
                    outputs = to_numpy(torch.cat(heads, dim=1))
            if collector.mask is not None:
                outputs[:, : distribution.width] += columns["penalties"][rows]
            results.append((outputs, self._samplers[learner](outputs[:, : distribution.width], rng)))
        outputs, actions = (_merged(parts, exploring) for parts in zip(*results, strict=True))
        # Unused draws would part the run from one with no bonus. Earlier formats made them, and resume as they did.
        if self._explorer_deviation is not None and (exploring.any() or self._features.codec.reading < 6):
            noise = self._explorer_deviation * self._noise.draw(first, rng)
            actions[exploring] = (outputs[:, : distribution.width] + noise)[exploring]
        return columns | {"outputs": outputs, "actions": actions}

    def transitions(self, step: Step) -> Transitions:
        """The step for the bonus, sharing the frames that are on the device already."""
        return self._uploads.transitions(step.transitions, step.done, self._collector.obs)

    def end_values(self, step: Step, exploring: NumpyArray) -> NumpyArray:
        """What each episode that ended was still worth, [N, 2]: nothing, unless it was truncated."""
        values = np.zeros((len(step.done), 2), np.float32)
        truncated = step.done & ~step.terminated
        if truncated.any():
            last_obs = map_tree(lambda rows: rows[0, truncated], step.transitions.next_obs)
            rows = to_tensor(np.flatnonzero(truncated), self._features.device)
            memory = None if self._memory is None else self._memory[rows]
            values[truncated] = self._values(self._features.pack(last_obs), exploring[truncated], memory)
        return values

    def values(self, rollout: Rollout, exploring: NumpyArray) -> NumpyArray:
        """[T + 1, N, 2]: of a rollout's observations, and of those that follow it."""
        collector = self._collector
        last = self._values(self._packed(collector.obs), exploring, self._memory, collector.decoder.first)
        if self._model.critic_body is None:
            return np.concatenate([rollout["outputs"][..., self._model.policy.width :], last[None]])
        # A separate critic was left out while acting, since one batch costs far less.
        flat = self._values(
            [column.flatten(0, 1) for column in rollout["packed"]], rollout["exploring"].ravel()
        )
        return np.concatenate([flat.reshape(-1, *last.shape), last[None]])

    def _packed(self, obs: Tree) -> tuple[torch.Tensor, ...]:
        return tuple(self._features.pack(self._uploads.obs(obs)))

    def _parts(self, exploring: NumpyArray) -> list[tuple[Learner, Any, Any]]:
        """Each learner that has rows, with their index for arrays and for tensors."""
        if (explorers := np.count_nonzero(exploring)) in (0, len(exploring)):
            return [(self._learners[bool(explorers)], slice(None), slice(None))]
        both = zip(self._learners, map(np.flatnonzero, (~exploring, exploring)), strict=True)
        return [(learner, rows, to_tensor(rows, self._features.device)) for learner, rows in both]

    @torch.no_grad()
    def _values(
        self,
        packed: Sequence[torch.Tensor],
        exploring: NumpyArray,
        memory: torch.Tensor | None = None,
        first: NumpyArray | None = None,
    ) -> NumpyArray:
        values = []
        for learner, rows, index in self._parts(exploring):
            model, opens = learner.model, None if first is None else first[rows]
            with computing_in(self._dtype, self._features.device):
                inputs = learner.features.unpack([part[index] for part in packed], self._dtype)
                values.append(
                    model.values(inputs) if memory is None else model.step(inputs, memory[index], opens)[1]
                )
        return _merged(list(map(to_numpy, values)), exploring)


def _merged(parts: Sequence[NumpyArray], exploring: NumpyArray) -> NumpyArray:
    if len(parts) == 1:
        return parts[0]
    rows = np.empty((len(exploring), *parts[0].shape[1:]), parts[0].dtype)
    rows[~exploring], rows[exploring] = parts
    return rows


_FEW_WEIGHTS = 1 << 14  # more would wake NumPy's own threads, which then fight torch's


def acting_function(model: ActorCritic) -> Callable[[Sequence[torch.Tensor]], NumpyArray]:
    """From inputs to the distribution's parameters, followed by the values if a shared encoder gives them."""
    if model.critic_body is None:
        return lambda inputs: to_numpy(torch.cat(model(inputs), dim=1))

    def in_torch(inputs: Sequence[torch.Tensor]) -> NumpyArray:
        return to_numpy(model.actor(model.body(inputs)))

    linears = [layer for layer in [*model.body.modules(), model.actor] if isinstance(layer, nn.Linear)]
    if (
        not model.actor.weight.is_cpu
        or max(layer.weight.numel() for layer in linears) > _FEW_WEIGHTS
        or any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
    ):
        return in_torch
    *hidden, last = ((to_numpy(layer.weight).T, to_numpy(layer.bias)) for layer in linears)

    def in_numpy(inputs: Sequence[torch.Tensor]) -> NumpyArray:
        if len(inputs) > 1 or inputs[0].ndim > 2:
            return in_torch(inputs)
        activity = inputs[0].numpy()
        for weight, bias in hidden:
            activity = np.tanh(activity @ weight + bias)
        return np.asarray(activity @ last[0] + last[1])

    return in_numpy


class Uploads:
    """With no `device`, everything stays as the env gave it."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._source: Tree = None
        self._resident: Tree = None

    def obs(self, obs: Tree) -> Tree:
        """`obs` with its frames on the device. The same arrays are not uploaded twice in a row."""
        if self._device is None:
            return obs
        same: list[bool] = []
        if self._source is not None:
            map_tree(lambda new, old: same.append(new is old), obs, self._source)
        if not (same and all(same)):
            self._source = obs
            self._resident = map_tree(self._upload, obs)
        return self._resident

    def transitions(self, step: Transitions, done: NumpyArray, obs_now: Tree) -> Transitions:
        """The step just taken from the latest `obs`. Only an ended episode's last frames are not in `obs_now`."""
        if self._device is None:
            return step
        before = map_tree(lambda rows: rows[None], self._resident)

        def successors(now: Array, true: NumpyArray) -> Array:
            if isinstance(now, np.ndarray):
                return true
            if done.any():
                ended = to_tensor(np.flatnonzero(done), self._device)
                now = now.index_copy(0, ended, to_tensor(true[0, done], self._device))
            return now[None]

        after = map_tree(successors, self.obs(obs_now), step.next_obs)
        return dataclasses.replace(step, obs=before, next_obs=after)

    def _upload(self, array: NumpyArray) -> Array:
        """Other leaves are small, and checking them on the device would make the host wait."""
        return to_tensor(array, self._device) if array.dtype == np.uint8 and array.ndim > 2 else array
