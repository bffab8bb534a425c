"""A whole space, as a list of leaves."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field

from explore.core.arrays import Array, NumpyArray, Tree, map_tree
from explore.core.errors import InputError, ReadingWarning, unknown
from explore.core.options import Count, checked
from explore.spaces.images import Image, MeasuredImage
from explore.spaces.layouts import (
    DeclaredImage,
    box_leaf,
    guess_grid,
    guess_image,
    guess_layout,
)
from explore.spaces.leaves import Categories, FlatLeaf, Leaf, Numbers, Path
from explore.spaces.ranges import MeasuredNumbers, may_need_measuring

Layout: TypeAlias = str | Mapping[str, str] | None

READING = 7
"""The format version whose rules turn observations into keys and embeddings. A saved state means something
only under its own. Version 1 guessed other layouts, version 2 gave some bonuses other keys and networks,
version 3 believed narrow bounds, and version 4 differs only in some bonuses' defaults."""

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of these"


class Codec:
    """Splits the values of a space into one array per leaf, checks them, and joins them again.

    Args:
        keys: the entries of a Dict to use. By default all, less those that are not arrays.
        layout: how to read a Box of two or more axes: an axis order such as "HWC" or "SHW",
            "codes" or "vector". For a Dict it may map keys to layouts.
        role: what errors call the space.
        warn: whether to say that text or custom entries are left out.
        reading: an earlier format version, to read as that did.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        *,
        keys: Sequence[str] | str | None = None,
        layout: Layout = None,
        role: str = "observation",
        warn: bool = True,
        reading: int = READING,
    ) -> None:
        self.space = space
        self.reading: int = checked("reading", reading, Annotated[Count, Field(le=READING)])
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
        if warn:
            self._warn()

    @property
    def has_format_3_defaults(self) -> bool:
        """Whether bonuses and agents get the keys, networks and losses that came with format 3."""
        return self.reading > 2

    @property
    def reads_values(self) -> bool:
        """Whether the values seen decide how an array is read, as from format 4 on, and not its declared bounds."""
        return self.reading > 3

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
        pairs = zip(self.leaves, self.split(tree, name), strict=True)
        return [leaf.checked(array, lead, valid, name) for leaf, array in pairs]

    def checked_batch(self, tree: Tree, name: str) -> Tree:
        """`tree` as arrays, if it is a valid batch [B, ...] of any length."""
        array = self.split(tree, name)[0]
        rows = len(array) if array.ndim > len(self.leaves[0].shape) else 1
        return self.join(self.checked(tree, (rows,), name))

    def as_batch(self, tree: Tree, name: str) -> tuple[Tree, bool]:
        """One value or a batch of them, as a checked batch, and whether it was one."""
        arrays = self.split(tree, name)
        single = arrays[0].ndim <= len(self.leaves[0].shape)
        batch = self.join([array[None] if single else array for array in arrays])
        return self.checked_batch(batch, name), single

    def measuring(self, linear: float, *, bounded: bool = True) -> "Codec":
        """A copy whose numbers are `MeasuredNumbers`. Without `bounded`, narrow bounds are always trusted."""
        leaves = list(self.leaves)
        for index, leaf in enumerate(leaves if self.reading > 1 else ()):
            doubts = bounded and self.reads_values
            if isinstance(leaf, Numbers) and (
                may_need_measuring(leaf, doubts) if bounded else not leaf.bounded.all()
            ):
                leaves[index] = MeasuredNumbers(leaf.path, leaf.space, linear, doubts_narrow_bounds=doubts)
        return self.with_leaves(leaves)

    def as_pixels(self) -> "Codec":
        """For users that take only images: a copy in which a Box that might be one is one, unless it is one grid."""
        leaves = list(self.leaves)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, FlatLeaf) and isinstance(space := leaf.space, spaces.Box):
                layout = None if guess_layout(space, 1) == "codes" else guess_image(space)
                if layout is not None and self._layout_for(leaf.path, space) is None:
                    leaves[index] = image = (MeasuredImage if self.reads_values else Image)(
                        leaf.path, space, layout
                    )
                    image.guessed = self.reads_values
        return self.with_leaves(leaves)

    def require_one_image(self, user: str) -> Image:
        """The only leaf, for a `user` that takes nothing but one image."""
        if len(self.leaves) > 1 or not self.images:
            raise InputError(
                f"{user} takes one image, not {self.space}. Choose an entry of a Dict with keys=, or name a "
                "Box's axes with layout=. Only pixelcnn and bass are so limited."
            )
        return self.images[0]

    def grid_axes(self, leaf: FlatLeaf) -> tuple[int, int] | None:
        """The axes of a grid's rows and columns; None for a leaf that is no grid, or is said to be a vector."""
        space = leaf.space
        if isinstance(space, spaces.Box) and self._layout_for(leaf.path, space) == "vector":
            return None
        return guess_grid(leaf)

    def key_bytes(self, tree: Tree, bins: int | None = None) -> NumpyArray:
        """A batch as uint8 [B, n], with equal rows for equal values."""
        if type(tree) is np.ndarray and self._template == 0:
            return self.leaves[0].key_bytes(tree, bins)
        pairs = zip(self.leaves, self.split(tree), strict=True)
        parts = [leaf.key_bytes(array, bins) for leaf, array in pairs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def union(self, others: Sequence["Codec"]) -> "Codec":
        """Of the same space: every leaf that this or any of the `others` uses, as the first to use it reads it."""
        leaves = {leaf.path: leaf for codec in reversed([self, *others]) for leaf in codec.leaves}
        keys = [path[0] for path in leaves if path and isinstance(path[0], str)]
        whole = Codec(self.space, keys=keys or None, layout="vector", warn=False, reading=self.reading)
        return whole.with_leaves([leaves[leaf.path] for leaf in whole.leaves])

    def describe(self) -> list[str]:
        """What a saved state must agree with to mean the same."""
        return [f"{leaf.label}{leaf.layout}{leaf.shape}" for leaf in self.leaves]

    def has_one_reading(self) -> bool:
        """Whether every reading guesses the same layouts."""
        boxes = [leaf.space for leaf in self.leaves if isinstance(leaf.space, spaces.Box)]
        return all(guess_layout(box, READING) == guess_layout(box, 1) for box in boxes)

    def with_leaves(self, leaves: list[Leaf]) -> "Codec":
        codec = copy.copy(self)
        codec.leaves = leaves
        return codec

    def _warn(self) -> None:
        if self._left_out:
            names = ", ".join(
                repr(first) + "".join(f"[{step!r}]" for step in rest) for first, *rest in self._left_out
            )
            warnings.warn(
                f"Leaving out {names} of the {self._role}: not an array. Set keys= to choose.",
                ReadingWarning,
                stacklevel=1,
            )

    def _add(self, space: spaces.Space[Any], path: Path, optional: bool) -> Tree:
        """Collect the leaves under `space`. Returns their indices, nested as the space is."""
        if isinstance(space, spaces.Dict):
            # Sorted, because batching a Dict may reorder it.
            parts = {key: self._add(space[key], (*path, key), optional=True) for key in sorted(space.spaces)}
            return {key: part for key, part in parts.items() if part is not None}
        if isinstance(space, spaces.Tuple):
            items = [self._add(part, (*path, i), optional=True) for i, part in enumerate(space.spaces)]
            kept = {i: item for i, item in enumerate(items) if item is not None}
            return tuple(items) if len(kept) == len(items) else kept  # a shorter tuple would renumber them
        if isinstance(space, spaces.Box):
            self.leaves.append(self._box_leaf(path, space))
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.leaves.append(Categories(path, space))
        elif optional:
            self._left_out.append(path)
            return None
        else:
            raise InputError(f"The {self._role} space {space!r} is not supported. Supported: {_SUPPORTED}.")
        return len(self.leaves) - 1

    def _box_leaf(self, path: Path, space: spaces.Box) -> Leaf:
        layout = self._layout_for(path, space)
        leaf = box_leaf(
            path, space, guess_layout(space, self.reading) if layout is None else layout, self._image
        )
        if isinstance(leaf, Image):
            leaf.guessed = layout is None
            leaf.is_stack = None if leaf.guessed and leaf.stack > 1 and self.reads_values else True
        return leaf

    @property
    def _image(self) -> type[Image]:
        return MeasuredImage if self.reads_values else Image if self.reading > 1 else DeclaredImage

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
