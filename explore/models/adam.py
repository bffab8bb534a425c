"""Adam (Kingma and Ba 2015), with gradient clipping folded into its one kernel."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.optim.adam import adam

from explore.core.state import State, Stateful

# These are private. The public calls reach the same kernels, but take three times as long on a small network.
_HAS_KERNELS = hasattr(torch, "_fused_adam_") and hasattr(torch, "_foreach_norm")


class Adam(Stateful):
    """The same steps as `torch.optim.Adam(fused=True)` after `clip_grad_norm_`.

    Those two would add a tenth to DQN's time on CartPole, and the first imports torch's compiler,
    which takes seconds. The learning rate is a setting, and not part of the state.
    """

    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        learning_rate: float,
        epsilon: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.learning_rate, self._epsilon, self._max_grad_norm = learning_rate, epsilon, max_grad_norm
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._mean_squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = self.parameters[0].new_zeros(())

    def descend(self, loss: torch.Tensor) -> None:
        self.step(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def step(self, gradients: Iterable[torch.Tensor]) -> None:
        # The kernel pairs entries by their place in memory.
        laid_out = [
            gradient
            if gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for gradient, parameter in zip(gradients, self.parameters, strict=True)
        ]
        excess = None
        if self._max_grad_norm is not None:
            norms = (
                torch._foreach_norm(laid_out) if _HAS_KERNELS else [gradient.norm() for gradient in laid_out]
            )
            excess = torch.linalg.vector_norm(torch.stack(norms)).div_(self._max_grad_norm).clamp_(min=1)
        self._steps.add_(1)
        steps = [
            self._steps if _HAS_KERNELS else self._steps - 1 for _ in laid_out
        ]  # the public call adds its own 1
        (torch._fused_adam_ if _HAS_KERNELS else functools.partial(adam, fused=True))(
            self.parameters,
            laid_out,
            self._means,
            self._mean_squares,
            [],
            steps,
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    def state_dict(self) -> State:
        return {
            name: [tensor.to("cpu", copy=True) for tensor in tensors]
            for name, tensors in self._tensors().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, tensors in self._tensors().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved.view(tensor.shape))

    def _tensors(self) -> dict[str, list[torch.Tensor]]:
        return {"means": self._means, "mean_squares": self._mean_squares, "steps": [self._steps]}
