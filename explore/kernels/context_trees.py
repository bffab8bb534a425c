"""Context tree switching (Veness et al. 2012): many independent trees of depth 4 over 8 symbols.

Each node has symbol counts c and a weight w on its own estimate. For symbol x:

    e = (c[x] + 1/8) / (Σc + 1)
    P = e at a leaf, and w·e + (1 − w)·P_child above
    w ← ((1 − α)·w·e + α·(1 − w)·P_child) / P, with α = 1/(t + 1) at the t-th update
    c[x] ← c[x] + 1

A tree's input is a 15-bit *code*: four context symbols, the root's choice highest, then x.

Trees are grouped in tiles of 128, which threads share out. A tree's code seldom changes from one
frame to the next, so a tile keeps each tree's current root-to-leaf path in flat arrays. Only trees
whose code changed touch their nodes; the arithmetic then runs over the whole tile in SIMD. The paths
outlast a call, and are written back to the nodes only before something else reads those.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from explore.core.arrays import Array, NumpyArray
from explore.core.state import State, Stateful
from explore.kernels.compiler import aligned_zeros, bare_kernel, run_in_threads

SYMBOLS = 8
DEPTH = 4
TILE = 128
_NO_CODE = -1


class Nodes(NamedTuple):
    """Node pools, [tile, node, ...]. Node 0 of each pool stays empty and stands for every unvisited one."""

    inner_counts: NumpyArray
    children: NumpyArray
    weights: NumpyArray
    leaf_counts: NumpyArray
    used: NumpyArray  # [tile, 2]: inner nodes, leaves


class ContextTrees(Stateful):
    """`trees` trees that each see one symbol per frame. Nodes are allocated as they are visited."""

    stateful = (*Nodes._fields, "frames")

    def __init__(self, trees: int) -> None:
        tiles, capacity = math.ceil(trees / TILE), 8 * TILE
        self.inner_counts = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.children = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.weights = np.full((tiles, capacity), 0.5)
        self.leaf_counts = np.zeros((tiles, capacity, SYMBOLS), np.uint32)
        self.used = np.tile([1 + TILE, 1], (tiles, 1))  # inner nodes 1 to TILE are the roots
        self.frames = 0
        self._paths = _no_paths(tiles)

    def learn(self, codes: Array) -> tuple[NumpyArray, NumpyArray]:
        """Train on int16 codes [B, trees] in order. Returns each frame's log ρ before and after."""
        return self._run(codes, learn=True)

    def query(self, codes: Array) -> tuple[NumpyArray, NumpyArray]:
        """What `learn` would return for each frame alone."""
        return self._run(codes, learn=False)

    def probabilities(self, codes: NumpyArray) -> NumpyArray:
        """Each tree's own P for codes [B, k] of the first k trees. For pictures: it is not fast."""
        self._write_back()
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

    def state_dict(self) -> State:
        self._write_back()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._paths = _no_paths(len(self.used))

    def _write_back(self) -> None:
        _store_all_paths(self._nodes(), self._paths, np.arange(TILE, dtype=np.uint32))

    def _run(self, codes: Array, learn: bool) -> tuple[NumpyArray, NumpyArray]:
        codes, tiles = np.ascontiguousarray(codes, np.int16), len(self.used)
        if not learn:
            self._write_back()
        paths = self._paths if learn else _no_paths(tiles)
        log_probs = np.empty((2, tiles, len(codes)))
        done = np.zeros(tiles, np.int64)
        while True:
            arguments = (self._nodes(), paths, codes, self.frames, learn, done, log_probs)
            run_in_threads(_run_tiles, *arguments, parts=tiles, elements=codes.size)
            if done.min() == len(codes):
                break
            self._grow()
        self.frames += len(codes) * learn
        before, after = log_probs.sum(axis=1)
        return before, after

    def _nodes(self) -> Nodes:
        return Nodes(self.inner_counts, self.children, self.weights, self.leaf_counts, self.used)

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
    """The current path of each tree, with a row per tile; or one tile's row of that."""

    code: NumpyArray  # [tree]
    node: NumpyArray  # [depth, tree]
    numbers: NumpyArray  # flat: the blocks below
    changed: NumpyArray  # room for a list of trees


# Blocks of `numbers`. Constant offsets into one array tell the compiler that they do not overlap.
_SEEN, _TOTAL, _WEIGHT = (block * (DEPTH + 1) * TILE for block in range(3))  # [depth, tree] each
_BEFORE, _AFTER, _END = (_WEIGHT + (DEPTH + block) * TILE for block in range(3))  # [tree] each


def _no_paths(tiles: int) -> _Paths:
    code = aligned_zeros((tiles, TILE), np.int16)
    code[:] = _NO_CODE
    node, changed = (aligned_zeros((tiles, *shape), np.uint32) for shape in ((DEPTH + 1, TILE), (TILE,)))
    numbers = aligned_zeros((tiles, _END), np.float64)
    numbers[:, _WEIGHT:_BEFORE] = (
        0.5  # lanes past the last tree are computed too, and must stay ordinary numbers
    )
    return _Paths(code, node, numbers, changed)


@bare_kernel
def _run_tiles(
    worker: int,
    workers: int,
    nodes: Nodes,
    all_paths: _Paths,
    codes: NumpyArray,
    frames_seen: int,
    learn: bool,
    done: NumpyArray,
    log_probs: NumpyArray,
) -> None:
    """Take each of this worker's tiles from frame `done[tile]` to the end, or until its pools are full."""
    room = nodes.weights.shape[1] - DEPTH * TILE, nodes.leaf_counts.shape[1] - DEPTH * TILE
    for tile in range(worker, len(done), workers):
        trees = min(TILE, codes.shape[1] - tile * TILE)
        paths, frame = _paths_of(all_paths, tile), done[tile]
        while frame < len(codes):
            if learn and (nodes.used[tile, 0] > room[0] or nodes.used[tile, 1] > room[1]):
                break
            frame_codes = codes[frame, tile * TILE :]
            changes = _find_changes(frame_codes, paths.code, trees, paths.changed)
            if changes:
                if learn:
                    _store_paths(nodes, tile, paths, paths.changed[:changes])
                _load_paths(nodes, tile, paths, paths.changed[:changes], frame_codes, learn)
            _predict(paths.numbers, 1.0 / (frames_seen + frame * learn + 2), learn)
            log_probs[0, tile, frame] = _log_product(paths.numbers[_BEFORE : _BEFORE + trees])
            log_probs[1, tile, frame] = _log_product(paths.numbers[_AFTER : _AFTER + trees])
            frame += 1
        done[tile] = frame


@bare_kernel
def _predict(numbers: NumpyArray, switch_rate: float, learn: bool) -> None:
    """Each tree's probability of its symbol before and after an update, from the leaf up."""
    # The loop has no branch, or it would not compile to SIMD. Divisions bound it, so each node has one.
    step = 1.0 if learn else 0.0
    for tree in range(TILE):
        at = DEPTH * TILE + tree
        count, total = numbers[_SEEN + at] + 1 / SYMBOLS, numbers[_TOTAL + at] + 1.0
        inverse = 1.0 / (total * (total + 1.0))
        before, after = count * (total + 1.0) * inverse, (count + 1.0) * total * inverse
        numbers[_SEEN + at] += step
        numbers[_TOTAL + at] += step
        for depth in range(DEPTH):
            at = (DEPTH - 1 - depth) * TILE + tree
            count, total, weight = (
                numbers[_SEEN + at] + 1 / SYMBOLS,
                numbers[_TOTAL + at] + 1.0,
                numbers[_WEIGHT + at],
            )
            stay, split = weight * count, (1.0 - weight) * before * total  # both times the total
            both, totals = stay + split, total * (total + 1.0)
            shared = 1.0 / (both * totals)
            new_weight = ((1.0 - switch_rate) * stay + switch_rate * split) * totals * shared
            inverse = both * shared
            before = both * (total + 1.0) * inverse
            after = new_weight * (count + 1.0) * total * inverse + (1.0 - new_weight) * after
            numbers[_WEIGHT + at] = new_weight if learn else weight
            numbers[_SEEN + at] += step
            numbers[_TOTAL + at] += step
        numbers[_BEFORE + tree], numbers[_AFTER + tree] = before, after


@bare_kernel
def _log_product(probabilities: NumpyArray) -> float:
    product = 1.0
    for i in range(len(probabilities)):
        product *= probabilities[i]
    if product > 1e-280:
        return math.log(product)
    total = 0.0  # the product is near underflow, so each takes its own logarithm
    for i in range(len(probabilities)):
        total += math.log(probabilities[i])
    return total


@bare_kernel
def _find_changes(new: NumpyArray, old: NumpyArray, trees: int, changed: NumpyArray) -> int:
    """List the trees whose code differs, and return how many. Most tiles have none, which SIMD sees at once."""
    differences, changes = np.int16(0), 0
    for tree in range(trees):
        differences = np.int16(differences | new[tree] ^ old[tree])
    for tree in range(trees if differences else 0):
        changed[changes] = tree
        changes += new[tree] != old[tree]
    return changes


@bare_kernel
def _load_paths(
    nodes: Nodes, tile: int, paths: _Paths, trees: NumpyArray, codes: NumpyArray, allocate: bool
) -> None:
    for tree in trees:
        code = paths.code[tree] = codes[tree]
        symbol, node = np.uint32(code & 7), np.uint32(1 + tree)
        for depth in range(DEPTH):
            _load_node(nodes.inner_counts, tile, node, symbol, paths, depth, tree)
            paths.numbers[_WEIGHT + depth * TILE + tree] = nodes.weights[tile, node]
            branch = np.uint32((code >> 3 * (DEPTH - depth)) & 7)
            if allocate and nodes.children[tile, node, branch] == 0:
                pool = int(depth == DEPTH - 1)
                nodes.children[tile, node, branch] = nodes.used[tile, pool]
                nodes.used[tile, pool] += 1
            node = nodes.children[tile, node, branch]
        _load_node(nodes.leaf_counts, tile, node, symbol, paths, DEPTH, tree)


@bare_kernel
def _load_node(
    counts: NumpyArray, tile: int, node: np.uint32, symbol: np.uint32, paths: _Paths, depth: int, tree: int
) -> None:
    total = 0
    for other in range(SYMBOLS):
        total += counts[tile, node, other]
    paths.node[depth, tree] = node
    paths.numbers[_SEEN + depth * TILE + tree] = counts[tile, node, symbol]
    paths.numbers[_TOTAL + depth * TILE + tree] = total


@bare_kernel
def _store_paths(nodes: Nodes, tile: int, paths: _Paths, trees: NumpyArray) -> None:
    for tree in trees:
        if paths.code[tree] != _NO_CODE:
            symbol = np.uint32(paths.code[tree] & 7)
            for depth in range(DEPTH):
                node, at = paths.node[depth, tree], depth * TILE + tree
                nodes.inner_counts[tile, node, symbol] = paths.numbers[_SEEN + at]
                nodes.weights[tile, node] = paths.numbers[_WEIGHT + at]
            nodes.leaf_counts[tile, paths.node[DEPTH, tree], symbol] = paths.numbers[
                _SEEN + DEPTH * TILE + tree
            ]


@bare_kernel
def _store_all_paths(nodes: Nodes, paths: _Paths, trees: NumpyArray) -> None:
    for tile in range(len(paths.code)):
        _store_paths(nodes, tile, _paths_of(paths, tile), trees)


@bare_kernel
def _paths_of(paths: _Paths, tile: int) -> _Paths:
    return _Paths(paths.code[tile], paths.node[tile], paths.numbers[tile], paths.changed[tile])
