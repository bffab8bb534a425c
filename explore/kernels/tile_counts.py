"""Visit counts of many small tilings, in hashed tables."""

import numpy as np
import torch
from torch import Tensor

from explore.core.arrays import NumpyArray
from explore.kernels.compiler import kernel
from explore.kernels.count_table_gpu import earlier_visits, shifted, signed

LONGEST_MEMORY = 1024
"""Steps, so that an episode with no end does not run out of new tiles."""


@kernel
def visit_tiles(
    counts: NumpyArray, stamps: NumpyArray, loads: NumpyArray, room: int, pairs: NumpyArray,
    levels: NumpyArray, envs: NumpyArray, episodes: NumpyArray, opens: NumpyArray,
) -> tuple[NumpyArray, NumpyArray]:  # fmt: skip
    """Visit the tiles of each row of `levels` in turn, one for each of `pairs`: two entries, and a number.

    Each env has `room` slots of `stamps`, in which it marks the tiles of its episode. It takes a new stamp, and so
    forgets, when its load is half of them. With no `room`, all envs share the slots and never forget.
    Returns each row's least count, this visit included, and whether any of its tiles is new to its episode.
    """
    least, new = np.full(len(levels), np.iinfo(np.int64).max), np.zeros(len(levels), np.bool_)
    for row in range(len(levels)):
        env, half, marked = envs[row], max(room // 2, 1), 0
        load = 0 if opens[row] else loads[env]
        stamp = np.int32(episodes[row] + (load // half << 24))
        for tiling in range(len(pairs)):
            first, second = levels[row, pairs[tiling, 0]], levels[row, pairs[tiling, 1]]
            tile = np.int64(
                _mixed(_mixed(np.uint64(pairs[tiling, 2] << 32) ^ np.uint64(first)) ^ np.uint64(second))
            )
            slot = tile & len(counts) - 1
            own = env * room + (tile & room - 1) if room else tile + env & len(stamps) - 1
            counts[slot] += 1
            least[row] = min(least[row], counts[slot])
            marked += stamps[own] != stamp
            stamps[own] = stamp
        new[row] = marked > 0 and (load == 0 or load % half > 0)
        if room:
            loads[env] = min(load + marked + half // LONGEST_MEMORY, (load // half + 1) * half)
    return least, new


@kernel
def count_moves(
    moves: NumpyArray, last: NumpyArray, places: NumpyArray, envs: NumpyArray, opens: NumpyArray
) -> None:
    """Add each entry's change of place since its env's `last` row to `moves`, [entries, from, to]."""
    for row in range(len(places)):
        for entry in range(places.shape[1]):
            before, after = last[envs[row], entry], places[row, entry]
            if before != after and not opens[row]:
                moves[entry, before, after] += 1
            last[envs[row], entry] = after


@kernel
def _mixed(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return word ^ (word >> np.uint64(29))


def visit_tiles_on_device(
    counts: Tensor, stamps: Tensor, loads: Tensor, room: int, pairs: Tensor,
    levels: Tensor, valid: Tensor, episodes: Tensor, opens: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`visit_tiles` with `room`, for a row of each env. Sorting by slot takes the place of visiting in turn.

    Both tables have one more slot at the end, which takes the rows not `valid`.
    """
    tiles = _mixed_tensor(_mixed_tensor(pairs[:, 2] << 32 ^ levels[:, pairs[:, 0]]) ^ levels[:, pairs[:, 1]])
    slots = (tiles & len(counts) - 2).where(valid[:, None], len(counts) - 1).flatten()
    ones = torch.ones_like(slots, dtype=counts.dtype)
    visits = counts[slots] + earlier_visits(slots, ones) + 1
    counts.index_add_(0, slots, ones)

    half, load = room // 2, loads * ~opens
    stamp = (episodes + (load // half << 24)).int()[:, None]
    starts = torch.arange(0, len(levels) * room, room, device=levels.device)[:, None]
    own = (starts + (tiles & room - 1)).where(valid[:, None], len(stamps) - 1).sort(dim=1).values
    marked = ((stamps[own] != stamp) & (own.diff(dim=1, prepend=own[:, :1] - 1) != 0)).sum(dim=1)
    stamps.scatter_(0, own.flatten(), stamp.expand_as(own).flatten())
    loads.copy_(
        (load + marked + half // LONGEST_MEMORY).minimum((load // half + 1) * half).where(valid, loads)
    )
    return visits.view_as(tiles).amin(dim=1), (marked > 0) & ((load == 0) | (load % half > 0))


def count_moves_on_device(moves: Tensor, last: Tensor, places: Tensor, valid: Tensor, opens: Tensor) -> None:
    side = moves.shape[1]
    cells = (torch.arange(len(moves), device=moves.device) * side + last) * side + places
    moved = (last != places) & (valid & ~opens)[:, None]
    moves.view(-1).index_add_(0, cells.flatten(), moved.flatten().to(moves.dtype))
    last.copy_(places.where(valid[:, None], last))


def _mixed_tensor(word: Tensor) -> Tensor:
    word = (word ^ shifted(word, 32)) * signed(0x9E3779B97F4A7C15)
    return word ^ shifted(word, 29)
