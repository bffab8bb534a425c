"""Exact visit counts."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from gymnasium import Space

from explore.bonuses.counting import CountingBonus, KeyCounter, Megabytes
from explore.bonuses.keys import Bins, KeyFunction, Keys, holds_floats, holds_frames
from explore.core.arrays import NumpyArray, Tree
from explore.core.bonus import Bonus, Reads
from explore.core.options import Flag, Whole

_FLOAT_BINS = 16


class Count(CountingBonus):
    """b = 1/√N(s′), this visit included (Strehl and Littman 2008). Default beta: 0.1.

    Args:
        key: maps one observation to what is counted: a number, string, array, or container of these.
            It may be named as "module:function". By default the whole observation is counted.
        batched: `key` takes a batch [B, ...] and returns numbers [B] or [B, k], which is far faster.
        bins: cut each float entry's range into this many cells, since exact floats seldom repeat. By default 16,
            except that whole numbers stay exact. 0 counts every float exactly.
        downscale: count an image of 32 pixels a side or more by its newest frame, in 32 greys and this many
            pixels each way, since whole frames seldom repeat. By default 7, and 0 counts it as it is.
        sketch_megabytes: count in this much memory, however many states come. Counts may then be too high.
    """

    default_beta = 0.1
    has_fast_paths = True
    counter: KeyCounter
    stateful = ("counter.table",)

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        key: KeyFunction | str | None = None,
        batched: Flag = False,
        bins: Bins | Literal[0] | None = None,
        downscale: Whole | None = None,
        sketch_megabytes: Megabytes | None = None,
        **common: Any,
    ) -> None:
        reads = Reads(linear_range=1.0 if bins or common.get("state_action") else None)
        super().__init__(observation_space, action_space, reads=reads, **common)
        has_floats = key is None and bins is None and any(map(holds_floats, self.observations.leaves))
        float_bins = _FLOAT_BINS * (has_floats and self.observations.reads_values)
        if float_bins:
            self._read(Reads(linear_range=1.0))
        self.counter = KeyCounter(self, sketch_megabytes)
        has_frames = key is None and any(map(holds_frames, self.observations.leaves))
        self._depends_on_reading |= has_frames or has_floats
        if downscale is None:
            downscale = 7 if has_frames and self.observations.has_format_3_defaults else 0
        self.downscale = downscale
        self._keys = Keys(self.observations, key, batched, bins, downscale, float_bins)

    def state_keys(self, obs: Tree) -> NumpyArray:
        return self._keys(obs)

    def device_part(self, device: torch.device) -> Bonus | None:
        """A sketch and the first reading's bins have no twin in torch."""
        exact = self.counter.sketch_megabytes is None
        return self if self._is_plain and exact and self.observations.reading > 1 else None

    def single_step_observer(self) -> Callable[[NumpyArray], tuple[int, float]] | None:
        return self._observe_single_step if self._is_plain else None

    @property
    def _is_plain(self) -> bool:
        """A `key` function is promised NumPy arrays, and torch's default modes."""
        return self.has_fast_paths and self.counts_states and self._keys.key is None

    def tensor_keys(self, obs: Tree) -> torch.Tensor:
        return self._keys.on_device(obs)

    def identity(self) -> dict[str, Any]:
        return super().identity() | self._keys.identity()
