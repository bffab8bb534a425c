"""`visit_tiles` on a device, where sorting by slot takes the place of visiting in turn."""

import torch
from torch import Tensor

from explore.device.counts import earlier_visits, shifted, signed


def visit_tiles_on_device(
    counts: Tensor, last_episodes: Tensor, pairs: Tensor, levels: Tensor, valid: Tensor, episodes: Tensor
) -> tuple[Tensor, Tensor]:
    """There is a row for each env. The tables have one more slot at the end, which takes the rows not `valid`."""
    spare, valid = len(counts) - 1, valid[:, None]
    envs, tilings = (torch.arange(len(each), device=levels.device) for each in (levels, pairs))
    tiles = _mixed(_mixed(tilings << 32 ^ levels[:, pairs[:, 0]]) ^ levels[:, pairs[:, 1]])
    slots, own = ((each & spare - 1).where(valid, spare).flatten() for each in (tiles, tiles + envs[:, None]))

    ones = torch.ones_like(slots, dtype=counts.dtype)
    visits = counts[slots] + earlier_visits(slots, ones) + 1
    counts.index_add_(0, slots, ones)

    own, order = own.sort(stable=True)
    episodes = episodes.int()[order // len(pairs)]
    taken = own.diff(prepend=own[:1] - 1) == 0  # by an earlier row or tiling of this step
    before = torch.where(taken, episodes.roll(1), last_episodes[own])
    last_episodes.scatter_(0, own, episodes[torch.searchsorted(own, own, right=True) - 1])
    new = torch.empty_like(own, dtype=torch.bool).scatter_(0, order, before != episodes)
    return visits.view_as(tiles).amin(dim=1), new.view_as(tiles).any(dim=1)


def _mixed(word: Tensor) -> Tensor:
    word = (word ^ shifted(word, 32)) * signed(0x9E3779B97F4A7C15)
    return word ^ shifted(word, 29)
