"""The context trees of `context_trees`, in Triton. The node pools are the same arrays, held on the device.

A lane is a tree, and takes the frames in order. As on the CPU, it keeps its current root-to-leaf path
at hand, here in registers, and touches memory only when its code changes. The time is that of one
lane's steps, so whatever need not be in order, such as the logarithms, is left to torch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from explore.core.arrays import Array, NumpyArray, to_numpy, to_tensor
from explore.core.state import State
from explore.kernels.context_trees import DEPTH, TILE, ContextTrees, Nodes

_LANES = 32  # one warp, so that its lanes agree on a branch without shared memory


class GPUContextTrees(ContextTrees):
    def __init__(self, trees: int, device: torch.device) -> None:
        super().__init__(trees)
        self._device = device
        self._upload()

    def probabilities(self, codes: NumpyArray) -> NumpyArray:
        self._download()
        return super().probabilities(codes)

    def state_dict(self) -> State:
        self._download()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._upload()

    def _run(self, codes: Array, learn: bool) -> tuple[NumpyArray, NumpyArray]:
        codes = to_tensor(codes, self._device).to(torch.int16).contiguous()
        frames, trees = codes.shape
        programs = triton.cdiv(trees, _LANES)
        probabilities = torch.ones((2, frames, trees), dtype=torch.float64, device=self._device)
        done = torch.zeros(programs, dtype=torch.int32, device=self._device)
        while True:
            sizes = (frames, trees, self.frames, self.weights.shape[1], self.leaf_counts.shape[1])
            with torch.cuda.device_of(codes):
                _run_lanes[(programs,)](
                    *self._pools,
                    codes,
                    done,
                    probabilities,
                    *sizes,
                    learn,
                    _LANES,
                    TILE,
                    DEPTH * TILE,
                    num_warps=1,
                )
            log_probs = probabilities.log().sum(dim=2)
            results = to_numpy(torch.cat([log_probs.flatten(), done.min()[None].double()]))
            if results[-1] == frames:
                break
            self._download()
            self._grow()
            self._upload()
        self.frames += frames * learn
        return results[:frames], results[frames:-1]

    def _upload(self) -> None:
        # Triton gets int32, whose bits are those of the uint32 counts.
        arrays = (array.view(np.int32) if array.dtype == np.uint32 else array for array in self._nodes())
        self._pools = [torch.tensor(array, device=self._device) for array in arrays]

    def _download(self) -> None:
        for name, pool in zip(Nodes._fields, self._pools, strict=True):
            setattr(self, name, to_numpy(pool).view(getattr(self, name).dtype).copy())


@triton.jit(do_not_specialize=["frames", "trees", "frames_seen", "inner_capacity", "leaf_capacity"])
def _run_lanes(
    counts: tl.tensor, children: tl.tensor, weights: tl.tensor, leaf_counts: tl.tensor, used: tl.tensor,
    codes: tl.tensor, done: tl.tensor, probabilities: tl.tensor, frames: tl.tensor, trees: tl.tensor,
    frames_seen: tl.tensor, inner_capacity: tl.tensor, leaf_capacity: tl.tensor,
    LEARN: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, RESERVE: tl.constexpr,
) -> None:  # fmt: skip
    """Take LANES trees from frame `done[program]` to the end, or until their tile's pools are nearly full."""
    program = tl.program_id(0)
    tree = program * LANES + tl.arange(0, LANES)
    present = tree < trees
    tile = (program * LANES // TILE).to(tl.int64)
    counts += tile * inner_capacity * 8
    children += tile * inner_capacity * 8
    weights += tile * inner_capacity
    leaf_counts += tile * leaf_capacity * 8
    used += tile * 2

    # The path, from the root (0) to the leaf (4): node, count of the symbol, count of all, and weight.
    code = tl.full([LANES], -1, tl.int32)
    n0 = 1 + tree % TILE
    n1, n2, n3, n4 = n0, n0, n0, n0
    zero = tl.zeros([LANES], tl.float64)
    c0, c1, c2, c3, c4 = zero, zero, zero, zero, zero
    t0, t1, t2, t3, t4 = zero, zero, zero, zero, zero
    w0, w1, w2, w3 = zero, zero, zero, zero

    frame = tl.load(done + program)
    stop = frame * 0 + frames
    # The reserve is enough for one more frame of every program that shares the tile.
    inner_limit, leaf_limit = inner_capacity - RESERVE, leaf_capacity - RESERVE
    if LEARN:
        inner, leaves = tl.atomic_add(used, 0, sem="relaxed"), tl.atomic_add(used + 1, 0, sem="relaxed")
        stop = tl.where((inner > inner_limit) | (leaves > leaf_limit), frame, stop)
    place, end = frame.to(tl.int64) * trees + tree, frames.to(tl.int64) * trees
    coming = tl.load(codes + place, mask=present & (place < end), other=-1)
    while frame < stop:
        new = coming.to(tl.int32)
        coming = tl.load(codes + place + trees, mask=present & (place + trees < end), other=-1)
        changed = new != code
        if tl.max(changed.to(tl.int32)) > 0:
            if LEARN:
                leaving = changed & (code >= 0)
                _store_path(
                    counts, weights, leaf_counts, code & 7, leaving,
                    n0, n1, n2, n3, n4, c0, c1, c2, c3, c4, w0, w1, w2, w3,
                )  # fmt: skip
            code = new
            n1 = _child(children, used, n0, code >> 12 & 7, n1, changed, LEARN)
            n2 = _child(children, used, n1, code >> 9 & 7, n2, changed, LEARN)
            n3 = _child(children, used, n2, code >> 6 & 7, n3, changed, LEARN)
            n4 = _child(children, used + 1, n3, code >> 3 & 7, n4, changed, LEARN)
            c0, t0 = _load_counts(counts, n0, code & 7, changed, c0, t0)
            c1, t1 = _load_counts(counts, n1, code & 7, changed, c1, t1)
            c2, t2 = _load_counts(counts, n2, code & 7, changed, c2, t2)
            c3, t3 = _load_counts(counts, n3, code & 7, changed, c3, t3)
            c4, t4 = _load_counts(leaf_counts, n4, code & 7, changed, c4, t4)
            w0 = tl.where(changed, tl.load(weights + n0, mask=changed, other=0), w0)
            w1 = tl.where(changed, tl.load(weights + n1, mask=changed, other=0), w1)
            w2 = tl.where(changed, tl.load(weights + n2, mask=changed, other=0), w2)
            w3 = tl.where(changed, tl.load(weights + n3, mask=changed, other=0), w3)
            if LEARN:
                is_full = (tl.maximum(tl.maximum(n1, n2), n3) >= inner_limit) | (n4 >= leaf_limit)
                stop = tl.where(tl.max(is_full.to(tl.int32)) > 0, frame + 1, stop)

        updates = zero + frames_seen
        if LEARN:
            updates += frame
        rate = 1.0 / (updates + 2.0)
        before, after = _estimates(c4, t4)
        before, after, v3 = _mix(c3, t3, w3, rate, before, after)
        before, after, v2 = _mix(c2, t2, w2, rate, before, after)
        before, after, v1 = _mix(c1, t1, w1, rate, before, after)
        before, after, v0 = _mix(c0, t0, w0, rate, before, after)
        if LEARN:
            c0, c1, c2, c3, c4 = c0 + 1.0, c1 + 1.0, c2 + 1.0, c3 + 1.0, c4 + 1.0
            t0, t1, t2, t3, t4 = t0 + 1.0, t1 + 1.0, t2 + 1.0, t3 + 1.0, t4 + 1.0
            w0, w1, w2, w3 = v0, v1, v2, v3
        tl.store(probabilities + place, before, mask=present)
        tl.store(probabilities + place + end, after, mask=present)
        place += trees
        frame += 1

    if LEARN:
        _store_path(
            counts, weights, leaf_counts, code & 7, code >= 0,
            n0, n1, n2, n3, n4, c0, c1, c2, c3, c4, w0, w1, w2, w3,
        )  # fmt: skip
    tl.store(done + program, frame)


@triton.jit
def _child(
    children: tl.tensor,
    used: tl.tensor,
    parent: tl.tensor,
    branch: tl.tensor,
    current: tl.tensor,
    changed: tl.tensor,
    ALLOCATE: tl.constexpr,
) -> Any:
    link = children + parent * 8 + branch
    child = tl.load(link, mask=changed, other=0)
    if ALLOCATE:
        missing = changed & (child == 0)
        # It only hands out numbers, so it needs no ordering, which would empty the L1 cache.
        fresh = tl.atomic_add(used + tl.zeros_like(child), 1, mask=missing, sem="relaxed").to(tl.int32)
        tl.store(link, fresh, mask=missing)
        child = tl.where(missing, fresh, child)
    return tl.where(changed, child, current)


@triton.jit
def _load_counts(
    counts: tl.tensor,
    node: tl.tensor,
    symbol: tl.tensor,
    changed: tl.tensor,
    seen: tl.tensor,
    total: tl.tensor,
) -> Any:
    seen, total = tl.where(changed, 0.0, seen), tl.where(changed, 0.0, total)
    for other in tl.static_range(8):
        count = (
            tl.load(counts + node * 8 + other, mask=changed, other=0)
            .to(tl.uint32, bitcast=True)
            .to(tl.float64)
        )
        seen += tl.where(symbol == other, count, 0.0)
        total += count
    return seen, total


@triton.jit
def _store_path(
    counts: tl.tensor, weights: tl.tensor, leaf_counts: tl.tensor, symbol: tl.tensor, mask: tl.tensor,
    n0: tl.tensor, n1: tl.tensor, n2: tl.tensor, n3: tl.tensor, n4: tl.tensor,
    c0: tl.tensor, c1: tl.tensor, c2: tl.tensor, c3: tl.tensor, c4: tl.tensor,
    w0: tl.tensor, w1: tl.tensor, w2: tl.tensor, w3: tl.tensor,
) -> None:  # fmt: skip
    _store_count(counts + n0 * 8 + symbol, c0, mask)
    _store_count(counts + n1 * 8 + symbol, c1, mask)
    _store_count(counts + n2 * 8 + symbol, c2, mask)
    _store_count(counts + n3 * 8 + symbol, c3, mask)
    _store_count(leaf_counts + n4 * 8 + symbol, c4, mask)
    tl.store(weights + n0, w0, mask=mask)
    tl.store(weights + n1, w1, mask=mask)
    tl.store(weights + n2, w2, mask=mask)
    tl.store(weights + n3, w3, mask=mask)
    tl.debug_barrier()


@triton.jit
def _store_count(place: tl.tensor, count: tl.tensor, mask: tl.tensor) -> None:
    tl.store(place, count.to(tl.int64).to(tl.int32), mask=mask)


@triton.jit
def _mix(
    count: tl.tensor,
    total: tl.tensor,
    weight: tl.tensor,
    rate: tl.tensor,
    child_before: tl.tensor,
    child_after: tl.tensor,
) -> Any:
    """A node's probability before and after an update, and its new weight."""
    own_before, own_after = _estimates(count, total)
    stay, split = weight * own_before, (1.0 - weight) * child_before
    new_weight = ((1.0 - rate) * stay + rate * split) / (stay + split)
    return stay + split, new_weight * own_after + (1.0 - new_weight) * child_after, new_weight


@triton.jit
def _estimates(count: tl.tensor, total: tl.tensor) -> Any:
    """A node's own estimate before and after an update, for the price of one division."""
    scale = 1.0 / ((total + 1.0) * (total + 2.0))
    return (count + 0.125) * (total + 2.0) * scale, (count + 1.125) * (total + 1.0) * scale
