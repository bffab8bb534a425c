"""A whole space, as a list of leaves."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces

from explore.arrays import Array, NumpyArray, Tree, map_tree
from explore.errors import InputError, unknown
from explore.spaces.images import AXES, Image, guess_axes
from explore.spaces.leaves import Categories, Codes, FlatLeaf, Leaf, Numbers, Path

Layout: TypeAlias = str | Mapping[str, str] | None

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of these"
_LARGEST_CODE_GRID = 25  # MiniGrid's largest map


class Codec:
    """Splits the values of a space into one array per leaf, checks them, and joins them again.

    Args:
        keys: the entries of a Dict to use. By default all, less those that are not arrays.
        layout: how to read a Box of two or more axes: an axis order such as "HWC" or "SHW",
            "codes" or "vector". For a Dict it may map keys to layouts.
        role: what errors call the space.
        warn: whether to say that text or custom entries are left out.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        *,
        keys: Sequence[str] | str | None = None,
        layout: Layout = None,
        role: str = "observation",
        warn: bool = True,
    ) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        self._role, self._layout = role, layout
        self._left_out: list[Path] = []
        if isinstance(layout, Mapping):
            _entries(space, list(layout), "layout=")
        if keys is None:
            self._template = self._add(space, (), optional=False)
        else:
            chosen = _entries(space, [keys] if isinstance(keys, str) else keys, "keys=")
            self._template = {key: self._add(part, (key,), optional=False) for key, part in chosen}
        if not self.leaves:
            raise InputError(f"The {role} space {space} has no array to use. Supported: {_SUPPORTED}.")
        if (
            isinstance(layout, str)
            and all(len(leaf.shape) < 2 for leaf in self.leaves)
            and layout != "vector"
        ):
            raise InputError(f"layout={layout!r} needs a Box of two or more axes, and {space} has none.")
        if self._left_out and warn:
            names = ", ".join(repr(path[-1]) for path in self._left_out)
            warnings.warn(
                f"Leaving out {names} of the {role}: not an array. Set keys= to choose.", stacklevel=1
            )

    @property
    def images(self) -> list[Image]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Image)]

    @property
    def flats(self) -> list[FlatLeaf]:
        return [leaf for leaf in self.leaves if isinstance(leaf, FlatLeaf)]

    def split(self, tree: Tree, name: str = "obs") -> list[Array]:
        """The array of each leaf."""
        arrays = []
        for leaf in self.leaves:
            value = tree
            try:
                for step in leaf.path:
                    if not isinstance(value, Mapping if isinstance(step, str) else Mapping | tuple | list):
                        raise KeyError(step)
                    value = value[step]
            except LookupError:
                raise InputError(f"{name}{leaf.label} is missing: the space is {self.space}.") from None
            try:
                arrays.append(value if isinstance(value, np.ndarray | torch.Tensor) else np.asarray(value))
            except ValueError:
                raise InputError(f"{name}{leaf.label} has rows of different lengths.") from None
        return arrays

    def join(self, arrays: Sequence[Any]) -> Tree:
        """The inverse of `split`, less anything left out."""
        if self._template == 0:  # the whole space is one array
            return arrays[0]
        return map_tree(arrays.__getitem__, self._template)

    def checked(
        self, tree: Tree, lead: tuple[int, ...], name: str, valid: NumpyArray | None = None
    ) -> list[Array]:
        """`split`, refusing wrong shapes and unusable values. `lead` is the shape before the space's own."""
        arrays = self.split(tree, name)
        for leaf, array in zip(self.leaves, arrays, strict=True):
            leaf.check(array, lead, valid, name)
        return arrays

    def checked_batch(self, tree: Tree, name: str) -> Tree:
        """`tree` as arrays, if it is a sound batch [B, ...] of any length."""
        array = self.split(tree, name)[0]
        rows = len(array) if array.ndim > len(self.leaves[0].shape) else 1
        return self.join(self.checked(tree, (rows,), name))

    def as_batch(self, tree: Tree, name: str) -> tuple[Tree, bool]:
        """One value or a batch of them, as a checked batch, and whether it was one."""
        arrays = self.split(tree, name)
        single = arrays[0].ndim <= len(self.leaves[0].shape)
        return self.checked_batch(
            self.join([array[None] if single else array for array in arrays]), name
        ), single

    def require_one_image(self, user: str) -> Image:
        """The only leaf, for a `user` that takes nothing but one image."""
        if len(self.leaves) > 1 or not self.images:
            raise InputError(
                f"{user} takes one image, not {self.space}. Choose an entry of a Dict with keys=, or name a "
                "Box's axes with layout=. Only pixelcnn and bass are so limited."
            )
        return self.images[0]

    def key_bytes(self, tree: Tree, bins: int | None = None) -> NumpyArray:
        """A batch as uint8 [B, n], with equal rows for equal values."""
        parts = [
            leaf.key_bytes(array, bins) for leaf, array in zip(self.leaves, self.split(tree), strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def describe(self) -> list[str]:
        """What a saved state must agree with to mean the same."""
        kinds = (leaf.axes if isinstance(leaf, Image) else type(leaf).__name__ for leaf in self.leaves)
        return [f"{leaf.label}{kind}{leaf.shape}" for leaf, kind in zip(self.leaves, kinds, strict=True)]

    def _add(self, space: spaces.Space[Any], path: Path, optional: bool) -> Tree:
        """Collect the leaves under `space`. Returns their indices, nested as the space is."""
        if isinstance(space, spaces.Dict):
            # Sorted, because batching a Dict may reorder it.
            parts = {key: self._add(space[key], (*path, key), optional=True) for key in sorted(space.spaces)}
            return {key: part for key, part in parts.items() if part is not None}
        if isinstance(space, spaces.Tuple):
            return tuple(self._add(part, (*path, i), optional=False) for i, part in enumerate(space.spaces))
        if isinstance(space, spaces.Box):
            self.leaves.append(_box_leaf(path, space, self._layout_for(path, space)))
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.leaves.append(Categories(path, space))
        elif optional:
            self._left_out.append(path)
            return None
        else:
            raise InputError(f"The {self._role} space {space!r} is not supported. Supported: {_SUPPORTED}.")
        return len(self.leaves) - 1

    def _layout_for(self, path: Path, space: spaces.Box) -> str | None:
        if isinstance(self._layout, Mapping):
            return self._layout.get(str(path[0]))
        return self._layout if len(space.shape) >= 2 else None


def _entries(space: spaces.Space[Any], keys: Sequence[str], option: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(space, spaces.Dict):
        raise InputError(f"{option} names entries of a Dict space, but the space is {space}.")
    for key in keys:
        if key not in space.spaces:
            raise unknown("observation key", key, space.spaces)
    return ((key, space[key]) for key in sorted(set(keys)))


def _box_leaf(path: Path, space: spaces.Box, layout: str | None) -> Leaf:
    if layout is None:
        layout = guess_axes(space) or "vector"
        if layout == "HWC" and space.dtype == np.uint8 and max(space.shape) <= _LARGEST_CODE_GRID:
            layout = "codes"
    if layout == "vector":
        return Numbers(path, space)
    if layout == "codes":
        if space.dtype != np.uint8:
            raise InputError(f"layout 'codes' needs a uint8 Box, not {space}.")
        return Codes(path, space)
    axes = str(layout).upper()
    if len(set(axes)) != len(axes) or not set("HW") <= set(axes) <= set(AXES):
        raise InputError(
            f"Unknown layout {layout!r}. Choices: vector, codes, or an order of the axes S (stack), "
            "C (colour), H and W, such as HWC or SHW."
        )
    return Image(path, space, axes)
