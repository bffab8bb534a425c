"""Context tree switching (Veness et al. 2012): many independent trees of depth 4 over 8 symbols.

Each node has symbol counts c and a weight w on its own estimate. For symbol x:

    e = (c[x] + 1/8) / (Σc + 1)
    P = e at a leaf, and w·e + (1 − w)·P_child above
    w ← ((1 − α)·w·e + α·(1 − w)·P_child) / P, with α = 1/(t + 1) at the t-th update
    c[x] ← c[x] + 1

A tree's input is a 15-bit *code*: four context symbols, the root's choice highest, then x.

Trees are grouped in tiles of 128, which threads share out. A tree's code seldom changes from one
frame to the next, so a tile keeps each tree's current root-to-leaf path in flat arrays. Only trees
whose code changed touch their nodes; the arithmetic then runs over the whole tile in SIMD.
"""

import math
from typing import NamedTuple

import numpy as np

from explore.arrays import NumpyArray
from explore.kernels.compiler import kernel, run_in_threads
from explore.state import Stateful

SYMBOLS = 8
DEPTH = 4
TILE = 128
_NO_CODE = 0xFFFF


class _Nodes(NamedTuple):
    """Node pools, [tile, node, ...]. Node 0 of each pool stays empty and stands for every unvisited one."""

    inner_counts: NumpyArray
    children: NumpyArray
    weights: NumpyArray
    leaf_counts: NumpyArray
    used: NumpyArray  # [tile, 2]: inner nodes, leaves


class ContextTrees(Stateful):
    """`trees` trees that each see one symbol per frame. Nodes are allocated as they are visited."""

    stateful = (*_Nodes._fields, "frames")

    def __init__(self, trees: int) -> None:
        tiles, capacity = math.ceil(trees / TILE), 8 * TILE
        self.inner_counts = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.children = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.weights = np.full((tiles, capacity), 0.5)
        self.leaf_counts = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.used = np.tile([1 + TILE, 1], (tiles, 1))  # inner nodes 1 to TILE are the roots
        self.frames = 0

    def learn(self, codes: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Train on uint16 codes [B, trees] in order. Returns each frame's log ρ before and after."""
        return self._run(codes, learn=True)

    def query(self, codes: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """What `learn` would return for each frame alone."""
        return self._run(codes, learn=False)

    def probabilities(self, codes: NumpyArray) -> NumpyArray:
        """Each tree's own P for codes [B, k] of the first k trees. For pictures: it is not fast."""
        tile, root = np.divmod(np.arange(codes.shape[1]), TILE)
        node, symbol = np.broadcast_to(1 + root, codes.shape), (codes & 7)[..., None]
        probability, share = np.zeros(codes.shape), np.ones(codes.shape)
        for depth in range(DEPTH + 1):
            counts = (self.leaf_counts if depth == DEPTH else self.inner_counts)[tile, node]
            estimate = (np.take_along_axis(counts, symbol, -1)[..., 0] + 1 / SYMBOLS) / (counts.sum(-1) + 1)
            weight = 1.0 if depth == DEPTH else self.weights[tile, node]
            probability, share = probability + share * weight * estimate, share * (1 - weight)
            if depth < DEPTH:
                node = self.children[tile, node, codes >> 3 * (DEPTH - depth) & 7]
        return probability

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._nodes())

    def _run(self, codes: NumpyArray, learn: bool) -> tuple[NumpyArray, NumpyArray]:
        tiles = len(self.used)
        log_probs = np.empty((2, tiles, len(codes)))
        done = np.zeros(tiles, np.int64)
        while True:
            arguments = (self._nodes(), codes, self.frames, learn, done, log_probs)
            run_in_threads(_run_tiles, *arguments, parts=tiles, elements=codes.size)
            if done.min() == len(codes):
                break
            self._grow()
        self.frames += len(codes) * learn
        before, after = log_probs.sum(axis=1)
        return before, after

    def _nodes(self) -> _Nodes:
        return _Nodes(self.inner_counts, self.children, self.weights, self.leaf_counts, self.used)

    def _grow(self) -> None:
        inner, leaves = self.used.max(axis=0) + DEPTH * TILE
        if inner > self.weights.shape[1]:
            self.inner_counts = _enlarged(self.inner_counts, 0)
            self.children = _enlarged(self.children, 0)
            self.weights = _enlarged(self.weights, 0.5)
        if leaves > self.leaf_counts.shape[1]:
            self.leaf_counts = _enlarged(self.leaf_counts, 0)


def _enlarged(pool: NumpyArray, fill: float) -> NumpyArray:
    tiles, capacity, *fields = pool.shape
    larger = np.full((tiles, capacity + max(capacity // 4, 8 * TILE), *fields), fill, pool.dtype)
    larger[:, :capacity] = pool
    return larger


class _Paths(NamedTuple):
    """The current path of each tree in a tile, [depth, tree]."""

    code: NumpyArray  # [tree]
    node: NumpyArray
    seen: NumpyArray  # the count of the code's symbol
    total: NumpyArray
    weight: NumpyArray


@kernel
def _run_tiles(
    worker: int,
    workers: int,
    nodes: _Nodes,
    codes: NumpyArray,
    frames_seen: int,
    learn: bool,
    done: NumpyArray,
    log_probs: NumpyArray,
) -> None:
    """Take each of this worker's tiles from frame `done[tile]` to the end, or until its pools are full."""
    shape = (DEPTH + 1, TILE)
    paths = _Paths(
        np.empty(TILE, np.uint16),
        np.empty(shape, np.uint32),
        np.empty(shape),
        np.empty(shape),
        np.empty(shape),
    )
    changed, before, after = np.empty(TILE, np.uint32), np.empty(TILE), np.empty(TILE)
    room = nodes.weights.shape[1] - DEPTH * TILE, nodes.leaf_counts.shape[1] - DEPTH * TILE
    for tile in range(worker, len(done), workers):
        trees = min(TILE, codes.shape[1] - tile * TILE)
        paths.code[:] = _NO_CODE
        frame = done[tile]
        while frame < len(codes):
            if learn and (nodes.used[tile, 0] > room[0] or nodes.used[tile, 1] > room[1]):
                break
            frame_codes = codes[frame, tile * TILE :]
            changes = 0
            for tree in range(trees):
                changed[changes] = tree
                changes += frame_codes[tree] != paths.code[tree]
            if learn:
                _store_paths(nodes, tile, paths, changed[:changes])
            _load_paths(nodes, tile, paths, changed[:changes], frame_codes, learn)
            switch_rate = 1.0 / (frames_seen + frame * learn + 2)
            _predict(paths, trees, switch_rate, learn, before, after)
            log_probs[0, tile, frame] = _log_product(before, trees)
            log_probs[1, tile, frame] = _log_product(after, trees)
            frame += 1
        if learn:
            _store_paths(nodes, tile, paths, np.arange(trees).astype(np.uint32))
        done[tile] = frame


@kernel
def _load_paths(
    nodes: _Nodes, tile: int, paths: _Paths, trees: NumpyArray, codes: NumpyArray, allocate: bool
) -> None:
    for tree in trees:
        code = paths.code[tree] = codes[tree]
        symbol = np.uint32(code & 7)
        node = np.uint32(1 + tree)
        for depth in range(DEPTH):
            total = 0
            for other in range(SYMBOLS):
                total += nodes.inner_counts[tile, node, other]
            paths.node[depth, tree] = node
            paths.seen[depth, tree] = nodes.inner_counts[tile, node, symbol]
            paths.total[depth, tree] = total
            paths.weight[depth, tree] = nodes.weights[tile, node]
            branch = np.uint32((code >> 3 * (DEPTH - depth)) & 7)
            if allocate and nodes.children[tile, node, branch] == 0:
                pool = int(depth == DEPTH - 1)
                nodes.children[tile, node, branch] = nodes.used[tile, pool]
                nodes.used[tile, pool] += 1
            node = nodes.children[tile, node, branch]
        total = 0
        for other in range(SYMBOLS):
            total += nodes.leaf_counts[tile, node, other]
        paths.node[DEPTH, tree] = node
        paths.seen[DEPTH, tree] = nodes.leaf_counts[tile, node, symbol]
        paths.total[DEPTH, tree] = total


@kernel
def _store_paths(nodes: _Nodes, tile: int, paths: _Paths, trees: NumpyArray) -> None:
    for tree in trees:
        if paths.code[tree] != _NO_CODE:
            symbol = np.uint32(paths.code[tree] & 7)
            for depth in range(DEPTH):
                nodes.inner_counts[tile, paths.node[depth, tree], symbol] = paths.seen[depth, tree]
                nodes.weights[tile, paths.node[depth, tree]] = paths.weight[depth, tree]
            nodes.leaf_counts[tile, paths.node[DEPTH, tree], symbol] = paths.seen[DEPTH, tree]


@kernel
def _predict(
    paths: _Paths, trees: int, switch_rate: float, learn: bool, before: NumpyArray, after: NumpyArray
) -> None:
    """Each tree's probability of its symbol before and after an update, from the leaves up."""
    # Loops stay free of branches, or they would not compile to SIMD.
    step = 1.0 if learn else 0.0
    count, total = paths.seen[DEPTH], paths.total[DEPTH]
    for tree in range(trees):
        before[tree], after[tree] = _estimates(count[tree], total[tree])
        count[tree] += step
        total[tree] += step
    for depth in range(DEPTH - 1, -1, -1):
        count, total, weight = paths.seen[depth], paths.total[depth], paths.weight[depth]
        for tree in range(trees):
            estimate, estimate_after = _estimates(count[tree], total[tree])
            old_weight = weight[tree]
            stay, split = old_weight * estimate, (1.0 - old_weight) * before[tree]
            new_weight = ((1.0 - switch_rate) * stay + switch_rate * split) / (stay + split)
            before[tree] = stay + split
            after[tree] = new_weight * estimate_after + (1.0 - new_weight) * after[tree]
            weight[tree] = new_weight if learn else old_weight
            count[tree] += step
            total[tree] += step


@kernel
def _estimates(count: float, total: float) -> tuple[float, float]:
    """A node's own estimate before and after one more sighting, for the price of one division."""
    shared = 1.0 / ((total + 1.0) * (total + 2.0))
    return (count + 1 / SYMBOLS) * (total + 2.0) * shared, (count + 1.0 + 1 / SYMBOLS) * (
        total + 1.0
    ) * shared


@kernel
def _log_product(probabilities: NumpyArray, size: int) -> float:
    product = 1.0
    for i in range(size):
        product *= probabilities[i]
    if product > 1e-280:
        return math.log(product)
    total = 0.0  # the product is near underflow, so pay for a logarithm each
    for i in range(size):
        total += math.log(probabilities[i])
    return total
