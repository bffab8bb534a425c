"""A fast path: the built-in MLP's actor in NumPy, which acts on a few rows in a fifth of torch's time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from explore.core.arrays import NumpyArray, to_numpy
from explore_agents.ppo.networks import ActorCritic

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
