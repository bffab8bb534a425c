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
_CHANGE_OBSERVATIONS = (gymnasium.ObservationWrapper, gymnasium.vector.VectorObservationWrapper)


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
    normalizer = None
    if statistics := agent.env_state.states(OBSERVATIONS):
        own = restore(None, statistics[0])
        require_trust({"env": config.env, "options": config.env_options}, user_path(run))
        epsilon, is_last = _normalizer_of(config)
        normalizer = np.stack([own["mean"], np.sqrt(own["var"] + epsilon)])
        if not is_last:  # the wrappers after it are the env's, and need its output
            metadata |= {
                "obs_mean": str(normalizer[0].tolist()),
                "obs_deviation": str(normalizer[1].tolist()),
            }
            normalizer = None
    inputs = {".".join(["obs", *map(str, leaf.path)]): _example(leaf) for leaf in policy.observations.leaves}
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
            arrays[0] = ((arrays[0] - self.normalizer[0]) / self.normalizer[1]).to(arrays[0].dtype)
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


def _normalizer_of(config: RunConfig) -> tuple[float, bool]:
    """The ε of the env's `NormalizeObservation`, and whether the policy gets that wrapper's output as it is."""
    with closing(make_vector_env(config.env, 1, config.env_options)) as env:
        stack = [layer for each in (env, *sub_envs(env)[:1]) for layer in layers(each)]
        space = env.single_observation_space
    for depth, layer in enumerate(stack):
        if isinstance(layer, _NORMALIZERS):
            is_last = not any(isinstance(outer, _CHANGE_OBSERVATIONS) for outer in stack[:depth])
            return layer.epsilon, is_last and layer.obs_rms.mean.shape == space.shape
    return 1e-8, False  # it is in another process
