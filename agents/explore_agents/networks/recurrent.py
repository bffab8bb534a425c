"""What a recurrent policy carries through an episode."""

from typing import NamedTuple

import torch
from torch import nn


class RecurrentState(NamedTuple):
    """Where B sequences of L steps start from. Their rows are ordered by step, then by sequence."""

    memory: torch.Tensor
    """[B, width], before the first step."""
    first: torch.Tensor
    """[L, B]: the steps that open an episode, and so start from an empty memory."""


class Memory(nn.Module):
    """A GRU whose state is added to its input, so that what is in sight is learned as fast as without one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)
        for name, parameter in self.cell.named_parameters():
            (nn.init.zeros_ if name.startswith("bias") else nn.init.orthogonal_)(parameter)

    def forward(self, features: torch.Tensor, state: RecurrentState) -> tuple[torch.Tensor, torch.Tensor]:
        """[L·B, width] to the same, and the memory after the last step."""
        features, memory, states = features.float(), state.memory, []
        with torch.autocast(features.device.type, enabled=False):  # rounding would add up over an episode
            for step, kept in zip(features.split(len(memory)), ~state.first[..., None], strict=True):
                memory = self.cell(step, memory * kept)
                states.append(memory)
        return features + torch.cat(states), memory
