"""What replay keeps of an observation, and how the network and the bonus get it back."""

from collections.abc import Callable

import numpy as np
import torch

from explore.core.arrays import Array, NumpyArray, Tree, map_tree, moved, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.core.transitions import HostTransitions, Transitions
from explore.kernels.compiler import kernel
from explore.spaces import Codec, Features, Image
from explore.spaces.images import AXES
from explore_agents.replay.buffer import Stacks


class WholeFormat:
    """Stores the env's own observations, which a bonus needs in order to score them again."""

    def __init__(self, features: Features, codec: Codec) -> None:
        self.features, self.codec = features, codec
        stacked = {image.path: image for image in features.codec.images if image.stack > 1}
        self._stacked = [stacked.get(leaf.path) for leaf in codec.leaves]

    def to_stacks(self, obs: Tree) -> Stacks:
        pairs = zip(map(to_tensor, self.codec.split(obs)), self._stacked, strict=True)
        return [
            tensor.movedim(_stack_axis(image), 1).unflatten(1, (image.stack, -1))
            if image
            else tensor[:, None]
            for tensor, image in pairs
        ]

    def observations(self, stacks: Stacks) -> Tree:
        pairs = zip(stacks, self._stacked, strict=True)
        return self.codec.join(
            [
                stack.flatten(1, 2).movedim(1, _stack_axis(image)) if image else stack[:, 0]
                for stack, image in pairs
            ]
        )

    def packed(self, stacks: Stacks) -> list[torch.Tensor]:
        return self.features.pack(self.observations(stacks))


class ShrunkFormat:
    """Stores frames at the network's size, and enlarges them for the bonus. Other leaves are kept whole.

    A bonus that shrinks frames by the same whole factor, as `cts` and `simhash` do on Atari, sees
    exactly what it would have seen of the env's own.

    Args:
        codec: what is kept of an observation, of which the network may see only a part.
        stride: of a stack, keep the newest frame and every `stride`-th before it. When each action is
            held for that many steps, the stack then moves on by one frame per action.
        tensors: give the bonus its frames where replay has them. Otherwise they go to the host while still small.
    """

    def __init__(
        self, features: Features, codec: Codec, side: int, stride: int = 1, tensors: bool = False
    ) -> None:
        self.features, self.codec, self._side, self._tensors = features, codec, side, tensors
        self._images = {image.path: image for image in features.codec.images}
        self._kept = {path: slice((i.stack - 1) % stride, None, stride) for path, i in self._images.items()}

    def to_stacks(self, obs: Tree) -> Stacks:
        stacks = []
        for leaf, array in zip(self.codec.leaves, self.codec.split(obs), strict=True):
            if image := self._images.get(leaf.path):
                frames = image.frames(to_tensor(array), self._side, newest=False)
                stacks.append(frames.unflatten(1, (image.stack, -1))[:, self._kept[leaf.path]])
            else:
                stacks.append(leaf.tensor(array)[:, None])
        return stacks

    def packed(self, stacks: Stacks) -> list[torch.Tensor]:
        """What `Features.pack` gives, less the frames that are not kept."""
        by_path = {leaf.path: stack for leaf, stack in zip(self.codec.leaves, stacks, strict=True)}
        return [
            by_path[leaf.path].flatten(1, 2) if isinstance(leaf, Image) else by_path[leaf.path][:, 0]
            for leaf in self.features.codec.leaves
        ]

    def inputs(self, stacks: Stacks) -> list[torch.Tensor]:
        """What the network takes."""
        return self.features.unpack([moved(part, self.features.device) for part in self.packed(stacks)])

    def observations(self, stacks: Stacks) -> Tree:
        """Observations in the env's space. A frame that was not kept is replaced by the next that was."""
        arrays: list[Array] = []
        for leaf, stack in zip(self.codec.leaves, stacks, strict=True):
            if image := self._images.get(leaf.path):
                sources = np.searchsorted(np.arange(image.stack)[self._kept[leaf.path]], range(image.stack))
                small = stack if self._tensors else stack.cpu()
                frames = _as_in_space(image, _enlarged(small, sources, image.height, image.width))
                arrays.append(to_numpy(frames) if frames.is_cpu else frames)
            else:
                arrays.append(to_numpy(stack)[:, 0])
        return self.codec.join(arrays)


def _stack_axis(image: Image) -> int:
    return 1 + image.axes.index("S")


def _as_in_space(image: Image, frames: torch.Tensor) -> torch.Tensor:
    """uint8 [B, S, C, H, W] to the image's own axes, range and type."""
    present = [axis for axis in AXES if axis in image.axes]
    frames = frames.reshape(len(frames), *(image.shape[image.axes.index(axis)] for axis in present))
    frames = frames.permute(0, *(1 + present.index(axis) for axis in image.axes))
    low, high = image.darkest, image.brightest
    if (low, high) != (0, 255):
        frames = low + frames.double() * ((high - low) / 255)
        frames = frames if image.dtype.kind == "f" else frames.round()
    return image.tensor(frames)


def _enlarged(frames: torch.Tensor, sources: NumpyArray, height: int, width: int) -> torch.Tensor:
    """[B, kept, C, h, w] to [B, len(sources), C, height, width], by nearest neighbour."""
    columns = np.arange(width) * frames.shape[4] // width
    rows = np.arange(height) * frames.shape[3] // height
    if not frames.is_cpu:
        for axis, index in ((4, columns), (3, rows), (1, sources)):
            frames = frames.index_select(axis, to_tensor(index, frames.device))
        return frames
    result = np.empty((len(frames), len(sources), frames.shape[2], height, width), np.uint8)
    _enlarge(frames.contiguous().numpy(), sources, rows, columns.astype(np.uint32), result)
    return torch.from_numpy(result)


@kernel
def _enlarge(
    frames: NumpyArray, sources: NumpyArray, rows: NumpyArray, columns: NumpyArray, result: NumpyArray
) -> None:
    wide = np.empty((frames.shape[3], len(columns)), np.uint8)
    for b, colour, kept in np.ndindex(len(frames), frames.shape[2], frames.shape[1]):
        frame = frames[b, kept, colour]
        for y in range(len(wide)):
            for x in range(len(columns)):
                wide[y, x] = frame[y, columns[x]]
        for place in range(len(sources)):
            if sources[place] == kept:
                large = result[b, place, colour]
                for y in range(len(rows)):
                    source, target = wide[rows[y]], large[y]
                    for x in range(len(columns)):
                        target[x] = source[x]


Format = WholeFormat | ShrunkFormat


def why_not_rescorable(bonus: Bonus) -> str | None:
    if bonus.episodic:
        return "depends on the episode so far"
    return None if bonus.rescorable else "takes an optimiser step per row"


def as_transitions(
    records: NumpyArray, mask: NumpyArray, observations: Callable[[NumpyArray], Tree], first_action: int
) -> Transitions:
    """Sequences of records, [L, B], as `Transitions` [B, L].

    Rows then come a sequence at a time. Consecutive frames differ little, which `cts` scores faster.
    """
    records = records.T
    frames = np.concatenate([records["obs"][:, :1], records["next_obs"]], axis=1)
    states = map_tree(
        lambda rows: rows.reshape(*frames.shape[:2], *rows.shape[1:]),
        observations(frames.reshape(-1, frames.shape[2])),
    )
    return HostTransitions(
        obs=map_tree(lambda rows: rows[:, :-1], states),
        action=records["action"] + first_action,
        next_obs=map_tree(lambda rows: rows[:, 1:], states),
        valid=mask.T,
        reward_count=records["reward_count"],
    )
