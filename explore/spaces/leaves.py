"""The parts of a space that are one array each: how they are checked, and how models see them."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces

from explore.core.arrays import Array, Constants, NumpyArray, all_true, to_numpy, to_tensor
from explore.core.errors import InputError

Path: TypeAlias = tuple[str | int, ...]

WIDEST_VECTOR = 200_000
"""The most inputs that a network is given, besides frames."""

# Wider bounds often mean "unknown", and scaling by them would crush the real values.
_LOOSE_BOUND = 1000.0


class Leaf:
    """One array-valued space, at `path` inside a Dict or Tuple."""

    layout: str
    """How it is read, as a saved state records that."""
    low: NumpyArray
    high: NumpyArray

    def __init__(self, path: Path, space: spaces.Space[Any]) -> None:
        assert space.shape is not None
        self.path, self.space = path, space
        self.shape: tuple[int, ...] = space.shape
        self.dtype = np.dtype(space.dtype)
        self.size = math.prod(self.shape)
        self.label = "".join(f"[{step!r}]" for step in path)
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low.ravel(), space.high.ravel()

    def checked(self, array: Array, lead: tuple[int, ...], valid: NumpyArray | None, name: str) -> Array:
        """`array` as `lead` + the space's shape. Refuses other shapes, and unusable values in a valid row."""
        if (shape := tuple(array.shape)) != lead + self.shape:
            if shape[: len(lead)] != lead or _squeezed(shape[len(lead) :]) != _squeezed(self.shape):
                raise InputError(
                    f"{name}{self.label} has shape {shape}, but {lead + self.shape} is needed: "
                    f"{lead} rows of {self.space}."
                )
            array = array.reshape(lead + self.shape)
        faults, cause = self._faults(array, lead)
        if faults is None or not faults.any():
            return array
        if isinstance(self.space, spaces.MultiBinary):
            array = as_flags(array, self.size)
            faults = self._faults(array, lead)[0]
        if faults is None:
            return array
        rows = to_numpy(faults.reshape(*lead, self.size).any(-1))
        found = np.argwhere(rows if valid is None else rows & valid)
        if len(found):
            raise InputError(f"{name}{self.label} holds {cause} in row {found[0].tolist()}.")
        return array

    def some_value(self) -> NumpyArray:
        """The value of the space that is nearest to 0."""
        return np.zeros_like(self.low).clip(self.low, self.high).astype(self.dtype).reshape(self.shape)

    def tensor(self, array: Array) -> torch.Tensor:
        """In the space's own dtype, so that rows that came in different ones can be kept and compared."""
        tensor = to_tensor(array)
        return tensor if tensor.dtype == self._torch_dtype else tensor.to(self._torch_dtype)

    def _faults(self, array: Array, lead: tuple[int, ...]) -> tuple[Array | None, str]:
        if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
            return np.ones(array.shape, bool), f"{array.dtype} values, not numbers,"
        if self.dtype.kind == "f":
            finite = array.isfinite() if isinstance(array, torch.Tensor) else np.isfinite(array)
            return None if all_true(finite) else ~finite, "NaN or infinity"
        if array.dtype == self._trusted_types[isinstance(array, torch.Tensor)]:
            return None, ""
        values = to_numpy(array).reshape(*lead, self.size)
        if values.dtype.kind != "f" and values.size and _all_within(values, *self._tightest):
            return None, ""
        allowed = (values >= self._limits[0]) & (values <= self._limits[1])
        if values.dtype.kind == "f":
            allowed &= values == np.floor(values)
            if not np.isfinite(values).all():
                return ~allowed, f"NaN, infinity or a value outside {self.space}"
        return ~allowed, f"a value outside {self.space}"

    @cached_property
    def _trusted_types(self) -> tuple[Any, ...]:
        """A Box's whole numbers are taken as they come, if they come in its own type."""
        return (self.dtype, self._torch_dtype) if isinstance(self.space, spaces.Box) else (object, object)

    @cached_property
    def _torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype.name)
        return dtype

    @property
    def dtype_range(self) -> tuple[float, float]:
        if self.dtype.kind in "iu":
            return np.iinfo(self.dtype.name).min, np.iinfo(self.dtype.name).max
        return (0, 1) if self.dtype.kind == "b" else (-math.inf, math.inf)

    @cached_property
    def _limits(self) -> tuple[Any, Any]:
        """Of whole numbers. A Box's bounds may be untrue, so it takes whatever its dtype can hold."""
        return self.dtype_range if isinstance(self.space, spaces.Box) else (self.low, self.high)

    @cached_property
    def _tightest(self) -> tuple[int, int]:
        """A range that every entry allows."""
        return int(np.max(self._limits[0])), int(np.min(self._limits[1]))

    def key_bytes(self, array: Array, bins: int | None) -> NumpyArray:
        """[B, ...] to uint8 [B, n], equal for equal values. `bins` cuts each float's range into cells."""
        values = to_numpy(array).reshape(len(array), self.size).astype(self.dtype, copy=False)
        if self.dtype.kind == "f":
            values = values + 0.0 if bins is None else self.cells(values, bins)  # −0.0 + 0.0 is 0.0
        return np.ascontiguousarray(values).view(np.uint8)

    def tensor_key_bytes(self, array: Array, bins: int | None) -> torch.Tensor:
        """`key_bytes`, on the device."""
        values = self.tensor(array).reshape(len(array), self.size)
        if self.dtype.kind == "f":
            values = values + 0.0 if bins is None else self.tensor_cells(values, bins)
        return values.contiguous().view(torch.uint8)

    def tensor_cells(self, values: torch.Tensor, bins: int) -> torch.Tensor:
        """`cells`, on the device, for narrow bounds. Any others are measured."""
        low, high = (to_tensor(bound.astype(float), values.device) for bound in (self.low, self.high))
        return ((values - low) / (high - low).where(high > low, 1) * bins).clamp(0, bins - 1).int()

    def cells(self, values: NumpyArray, bins: int) -> NumpyArray:
        """Which of `bins` equal parts of its range each value is in. Unbounded ones are squashed first."""
        values = values.astype(np.float64)
        low, high = np.where(self.bounded, self.low, -1.0), np.where(self.bounded, self.high, 1.0)
        values = np.where(self.bounded, values, values / (1 + np.abs(values)))
        share = (values - low) / np.where(high > low, high - low, 1.0)
        return np.asarray(np.clip(share * bins, 0, bins - 1), np.int32)

    @cached_property
    def bounded(self) -> NumpyArray:
        """Which entries have narrow bounds."""
        bounded: NumpyArray = self.high.astype(float) / 2 - self.low.astype(float) / 2 <= _LOOSE_BOUND
        return bounded


class FlatLeaf(Leaf, ABC):
    """A leaf that models see as a vector."""

    width: int

    @abstractmethod
    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        """[B, ...] to float32 [B, width], of about unit size."""

    def array_features(self, array: NumpyArray, centred: bool) -> NumpyArray:
        """`features`, from NumPy to NumPy."""
        return self.features(self.tensor(array), centred).numpy()

    def digits(self, array: Array) -> NumpyArray:
        """[B, ...] to base-8 digits [B, K], coarsest first. A float gets two, so 64 levels."""
        values = to_numpy(array).reshape(len(array), self.size)
        if self.dtype.kind == "f":
            levels, largest = self.cells(values, 64), 63
        else:
            largest = min(max(int(b) - int(a) for a, b in zip(self.low, self.high, strict=True)), 2**63 - 1)
            levels = values.astype(np.int64) - self.low.astype(np.int64)
        places = max(1, math.ceil(largest.bit_length() / 3))
        return base_8(levels, places)


class Numbers(FlatLeaf):
    """A Box that is not an image. Bounded entries are scaled to [−1, 1]; others pass as they are."""

    layout = "Numbers"
    space: spaces.Box

    def __init__(self, path: Path, space: spaces.Box) -> None:
        super().__init__(path, space)
        self.width = self.size
        low, high = np.where(self.bounded, self.low, -1.0), np.where(self.bounded, self.high, 1.0)
        radius = np.where(high > low, (high - low) / 2, 1.0)
        self.centre, self.radius = to_tensor((low + high) / 2).float(), to_tensor(radius).float()
        centred = torch.stack([self.centre, self.radius])
        # A range that starts at 0 maps to [0, 1] unless centring is asked for, so one-hot inputs stay sparse.
        from_zero = torch.stack([torch.zeros_like(self.centre), 2 * self.radius])
        usual = torch.where(to_tensor(low == 0), from_zero, centred)
        self._scalings = Constants(*usual), Constants(*centred)
        self._array_scalings = tuple(usual.numpy()), tuple(centred.numpy())

    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        origin, scale = self._scalings[centred].on(tensor.device)
        return tensor.reshape(tensor.shape[0], self.size).float().sub(origin).div_(scale)

    def array_features(self, array: NumpyArray, centred: bool) -> NumpyArray:
        origin, scale = self._array_scalings[centred]
        return np.asarray((array.reshape(len(array), self.size).astype(np.float32) - origin) / scale)


class Categories(FlatLeaf):
    """Discrete, MultiDiscrete or MultiBinary: `size` independent choices, seen one-hot."""

    layout = "Categories"

    def __init__(
        self, path: Path, space: "spaces.Discrete[Any] | spaces.MultiDiscrete[Any] | spaces.MultiBinary"
    ) -> None:
        super().__init__(path, space)
        if isinstance(space, spaces.MultiBinary):
            choices, start = np.full(self.size, 2), np.zeros(self.size)
        else:
            choices = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            start = np.ravel(space.start)
        self.choices: NumpyArray = choices.astype(np.int64)
        self.low = start.astype(np.int64)
        self.high = self.low + self.choices - 1
        self.width = int(self.choices.sum())
        self._first_column = Constants(np.cumsum(self.choices) - self.choices - self.low)

    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        columns = tensor.reshape(-1, self.size).long() + self._first_column.on(tensor.device)[0]
        return columns.new_zeros((columns.shape[0], self.width), dtype=torch.float32).scatter_(
            1, columns, 1.0
        )


class Codes(FlatLeaf):
    """A uint8 grid of category codes, such as MiniGrid's, which dividing by 255 would crush.

    Codes up to 10 (MiniGrid's largest) are seen one-hot. Larger values share one column that
    holds value/255, so a small true-colour image, whose space looks the same, loses nothing.
    """

    layout = "Codes"
    COLUMNS = 12

    def __init__(self, path: Path, space: spaces.Box) -> None:
        super().__init__(path, space)
        self.width, classes = self.size * self.COLUMNS, self.COLUMNS - 1
        table = np.eye(256, self.COLUMNS, dtype=np.float32)
        table[classes:, -1] = np.arange(classes, 256, dtype=np.float32) / 255
        self._table = Constants(table)

    def features(self, tensor: torch.Tensor, centred: bool) -> torch.Tensor:
        rows = self._table.on(tensor.device)[0].index_select(0, tensor.reshape(-1).long())
        return rows.reshape(-1, self.width)


def as_flags(array: Any, size: int) -> Any:
    """A MultiBinary's values, with 0 in place of −1 in each row that has no 0 of its own."""
    rows = array.reshape(-1, size)
    return (rows * ((rows != -1) | (rows == 0).any(1)[:, None])).reshape(array.shape)


def base_8(levels: NumpyArray, places: int) -> NumpyArray:
    """[B, K] to [B, places·K]: every entry's coarsest digit, then every entry's next."""
    return np.concatenate([levels >> 3 * place & 7 for place in reversed(range(places))], axis=1)


def _all_within(values: NumpyArray, low: int, high: int) -> bool:
    if values.size > 32:
        return bool(low <= values.min() and values.max() <= high)
    few = values.ravel().tolist()  # one step of a few envs, for which a NumPy reduction is slow to start
    return bool(low <= min(few) and max(few) <= high)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    """An env may give a bare number for the shape (1,), or the other way round."""
    return [length for length in shape if length != 1]
