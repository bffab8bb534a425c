"""A run's policy as an ONNX model, with everything that is done to an observation on the way."""

import logging
import os
import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces, wrappers
from torch import nn

from explore.core.arrays import to_tensor
from explore.core.errors import InputError, require_extra
from explore.core.state import replaced_whole, restore
from explore.core.unlisted import is_ours
from explore.spaces import Leaf
from explore.steps.envs import layers, sub_envs
from explore_agents.core.deep import DeepPolicy
from explore_agents.core.env_state import OBSERVATIONS
from explore_agents.core.environments import make_vector_env
from explore_agents.core.policy import bare
from explore_agents.runs.config import RunConfig
from explore_agents.runs.evaluation import opened
from explore_agents.runs.files import user_path
from explore_agents.runs.trust import require_trust

_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)


def export(
    run: str | os.PathLike[str], path: str | os.PathLike[str], *, best: bool = False
) -> dict[str, str]:
    """Write a run's policy for onnxruntime, as `explore export` does. Returns the model's metadata.

    Args:
        best: take the checkpoint that did best under `eval_every`, and not the newest.
    """
    if (path := user_path(path)).suffix.lower() != ".onnx":
        raise InputError(f"A policy is exported to a file that ends in .onnx, not to {path}.")
    require_extra("onnxscript", "onnx")
    config, _, agent = opened(run, best, device="cpu")
    if not isinstance(policy := bare(agent.get_policy()), DeepPolicy):
        raise InputError(
            f"The policies of ppo, dqn and dqn-sil can be exported, and not that of {config.agent}."
        )
    metadata = {"env": config.env, "action_repeat": str(agent.action_repeat)}
    inputs = {".".join(["obs", *map(str, leaf.path)]): _example(leaf) for leaf in policy.observations.leaves}
    normalizer = None
    if statistics := agent.env_state.states(OBSERVATIONS):
        require_trust({"env": config.env, "options": config.env_options}, user_path(run))
        own, (epsilon, raw) = restore(None, statistics[0]), _normalizer_of(config)
        mean, deviation = own["mean"], np.sqrt(own["var"] + epsilon)
        if raw is None:  # the wrappers after it are the env's, and need its output
            metadata |= {"obs_mean": str(mean.tolist()), "obs_deviation": str(deviation.tolist())}
        else:
            normalizer, inputs = np.stack([mean, deviation]), {"obs": to_tensor(np.stack([raw.sample()] * 2))}
    if policy.memory_width:
        inputs["state"] = torch.zeros(2, policy.memory_width, dtype=torch.float32)
    if agent.mask_width:
        inputs["mask"] = torch.ones(2, agent.mask_width, dtype=torch.bool)
    model = _converted(_Exported(policy, normalizer).eval(), inputs, bool(policy.memory_width))
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with replaced_whole(path) as file:
        file.write(model.SerializeToString())
    return metadata


class _Exported(nn.Module):
    def __init__(self, policy: DeepPolicy, normalizer: Any) -> None:
        super().__init__()
        self.policy, self.model = policy, policy.model
        self.normalizer = None if normalizer is None else to_tensor(normalizer)

    def forward(self, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        codec = self.policy.observations
        arrays, others = list(inputs[: len(codec.leaves)]), list(inputs[len(codec.leaves) :])
        if self.normalizer is not None:
            arrays[0] = codec.leaves[0].tensor((arrays[0] - self.normalizer[0]) / self.normalizer[1])
        for index, leaf in enumerate(codec.leaves):
            if isinstance(leaf.space, spaces.MultiBinary):  # it may hold −1 for 0
                arrays[index] = arrays[index] > 0
        memory = others.pop(0) if self.policy.memory_width else None
        outputs, memory = self.policy.outputs(codec.join(arrays), memory)
        results = [self.policy.best_actions(outputs, others[0] if others else None), outputs]
        return results if memory is None else [*results, memory]


def _converted(module: nn.Module, inputs: dict[str, torch.Tensor], is_recurrent: bool) -> Any:
    """The exporter tells of its own deprecations and of packages that nobody asked for."""
    batch, log = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                module,
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=["action", "outputs", *["next_state"] * is_recurrent],
                dynamic_shapes=([{0: batch}] * len(inputs),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"torch cannot export this network: {error.__cause__ or error}") from error
    finally:
        log.setLevel(level)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _example(leaf: Leaf) -> torch.Tensor:
    return to_tensor(np.stack([leaf.some_value()] * 2))


def _normalizer_of(config: RunConfig) -> tuple[float, spaces.Space[Any] | None]:
    """The ε of the env's `NormalizeObservation`, and the space beneath it if the policy gets its output as it is."""
    with closing(make_vector_env(config.env, 1, config.env_options)) as env:
        stack = [layer for each in (env, *sub_envs(env)[:1]) for layer in layers(each)]
    for depth, layer in enumerate(stack):
        if isinstance(layer, _NORMALIZERS):
            raw = getattr(layer.env, "single_observation_space", layer.env.observation_space)
            is_last = (
                all(map(_leaves_observations, stack[:depth]))
                and raw.shape == env.single_observation_space.shape
            )
            return layer.epsilon, raw if is_last else None
    return 1e-8, None  # it is in another process


def _leaves_observations(layer: Any) -> bool:
    """A wrapper of the user's own may do anything, unless it is one for rewards or actions."""
    module = type(layer).__module__
    if is_ours(module) or module.startswith("gymnasium."):
        return "Observation" not in str([cls.__name__ for cls in type(layer).__mro__])
    return isinstance(layer, gymnasium.RewardWrapper | gymnasium.ActionWrapper)
