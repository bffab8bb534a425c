"""Methods that today's classes have only for programs written against release 0.1."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from explore.core.arrays import NumpyArray, Tree, to_numpy
from explore.core.transitions import Transitions
from explore.models.adam import Adam


def pay(self: Any, steps: Transitions) -> NumpyArray:
    return to_numpy(self.observe(steps))


def optimise(self: Any, module: nn.Module, learning_rate: float) -> None:
    self.trainer.optimiser = Adam(module.parameters(), learning_rate)


def action_keys(self: Any, action: Tree) -> Any:
    return self.actions.key_bytes(action, bins=8)


def use(self: Any, model: Any) -> None:
    from explore.models.counters import DensityCounter

    self.counter = DensityCounter(self, model, self.state_action, self.gain_decay)


def add_to_log(self: Any, next_obs: Tree, valid: NumpyArray, raw: NumpyArray, scaled: NumpyArray) -> None:
    self.add_steps(Transitions(None, None, next_obs), valid, raw, scaled, self._bonus.last_counts)


@functools.cache
def _summary_writer(log_dir: Path) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(log_dir / "own"))  # TensorBoard follows only one file in a folder


writer = property(lambda self: _summary_writer(self.log_dir))


def batched_info(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    keys = [key for key in ("grid_cell", "room") if all(key in info for info in infos)]
    return {key: np.array([info[key] for info in infos]) for key in keys}
