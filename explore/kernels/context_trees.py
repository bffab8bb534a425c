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
from explore.kernels.compiler import aligned_zeros, bare_kernel, inlined_kernel, run_in_threads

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
        _store_all_paths(self._flat(), self._paths)

    def _run(self, codes: Array, learn: bool) -> tuple[NumpyArray, NumpyArray]:
        codes, tiles = np.ascontiguousarray(codes, np.int16), len(self.used)
        if not learn:
            self._write_back()
        paths = self._paths if learn else _no_paths(tiles)
        log_probs = np.empty((2, tiles, len(codes)))
        done = np.zeros(tiles, np.int64)
        while True:
            arguments = (self._flat(), paths, codes, self.frames, learn, done, log_probs)
            run_in_threads(_run_tiles, *arguments, parts=tiles, elements=codes.size)
            if done.min() == len(codes):
                break
            self._grow()
        self.frames += len(codes) * learn
        before, after = log_probs.sum(axis=1)
        return before, after

    def _nodes(self) -> Nodes:
        return Nodes(self.inner_counts, self.children, self.weights, self.leaf_counts, self.used)

    def _flat(self) -> "_Pools":
        inner, children, weights, leaves, used = (pool.reshape(len(pool), -1) for pool in self._nodes())
        return _Pools(inner, inner.view(np.int64), children, weights, leaves, leaves.view(np.int64), used)

    def _grow(self) -> None:
        inner, leaves = self.used.max(axis=0) + DEPTH * TILE
        if inner > self.weights.shape[1]:
            self.inner_counts = _enlarged(self.inner_counts, self.used[:, 0])
            self.children = _enlarged(self.children, self.used[:, 0])
            more = self.children.shape[1] - self.weights.shape[1]
            self.weights = np.pad(self.weights, [(0, 0), (0, more)], constant_values=0.5)
        if leaves > self.leaf_counts.shape[1]:
            self.leaf_counts = _enlarged(self.leaf_counts, self.used[:, 1])


def _enlarged(pool: NumpyArray, used: NumpyArray) -> NumpyArray:
    """Only the nodes in use are copied, since most tiles have far fewer than the fullest."""
    tiles, capacity, fields = pool.shape
    larger = np.zeros((tiles, capacity + max(capacity // 4, 8 * TILE), fields), pool.dtype)
    for tile, nodes in enumerate(used):
        larger[tile, :nodes] = pool[tile, :nodes]
    return larger


class _Pools(NamedTuple):
    """Flat views of `Nodes` with a row per tile, or one tile's rows of those. Flat indices cost the least."""

    inner_counts: NumpyArray
    inner_pairs: NumpyArray  # the counts again, two to a word
    children: NumpyArray
    weights: NumpyArray
    leaf_counts: NumpyArray
    leaf_pairs: NumpyArray
    used: NumpyArray


class _Paths(NamedTuple):
    """The current path of each tree, with a row per tile; or one tile's row of that."""

    code: NumpyArray  # [tree]
    integers: NumpyArray  # flat blocks of uint32
    floats: NumpyArray  # and of float64
    changed: NumpyArray  # room for a list of trees


# The blocks. Constant offsets into one array tell the compiler that they do not overlap.
_NODE, _SEEN, _TOTAL, _INTEGERS = (block * (DEPTH + 1) * TILE for block in range(4))  # [depth, tree] each
_BEFORE, _AFTER, _REALS = ((DEPTH + block) * TILE for block in range(3))  # [tree], after the weights


def _no_paths(tiles: int) -> _Paths:
    code, floats = aligned_zeros((tiles, TILE), np.int16), aligned_zeros((tiles, _REALS), np.float64)
    code[:] = _NO_CODE
    floats[:] = 0.5  # lanes past the last tree are computed too, and must stay ordinary numbers
    integers, changed = (aligned_zeros((tiles, length), np.uint32) for length in (_INTEGERS, TILE))
    return _Paths(code, integers, floats, changed)


@bare_kernel
def _run_tiles(
    worker: int,
    workers: int,
    all_pools: _Pools,
    all_paths: _Paths,
    codes: NumpyArray,
    frames_seen: int,
    learn: bool,
    done: NumpyArray,
    log_probs: NumpyArray,
) -> None:
    """Take each of this worker's tiles from frame `done[tile]` to the end, or until its pools are full."""
    for tile in range(worker, len(done), workers):
        trees = min(TILE, codes.shape[1] - tile * TILE)
        (pools, paths), frame = _of_tile(all_pools, all_paths, tile), done[tile]
        room = len(pools.weights) - DEPTH * TILE, len(pools.leaf_counts) // SYMBOLS - DEPTH * TILE
        while frame < len(codes):
            if learn and (pools.used[0] > room[0] or pools.used[1] > room[1]):
                break
            frame_codes = codes[frame, tile * TILE :]
            changes = _find_changes(frame_codes, paths.code, trees, paths.changed)
            if changes:
                if learn:
                    _store_paths(pools, paths, changes)
                _load_paths(pools, paths, changes, frame_codes, learn)
            _predict(paths.integers, paths.floats, 1.0 / (frames_seen + frame * learn + 2), learn)
            log_probs[0, tile, frame] = _log_product(paths.floats[_BEFORE : _BEFORE + trees])
            log_probs[1, tile, frame] = _log_product(paths.floats[_AFTER : _AFTER + trees])
            frame += 1
        done[tile] = frame


@bare_kernel
def _predict(integers: NumpyArray, floats: NumpyArray, switch_rate: float, learn: bool) -> None:
    """Each tree's probability of its symbol before and after an update, from the leaf up."""
    # One loop per depth: in a single one, each division would wait for the last. The loops have no branch, or
    # they would not compile to SIMD.
    for tree in range(TILE):
        count, total = _smoothed(integers, DEPTH * TILE + tree)
        inverse = 1.0 / (total * (total + 1.0))
        floats[_BEFORE + tree] = count * (total + 1.0) * inverse
        floats[_AFTER + tree] = (count + 1.0) * total * inverse
    _mix(integers, floats, 3, switch_rate, learn)
    _mix(integers, floats, 2, switch_rate, learn)
    _mix(integers, floats, 1, switch_rate, learn)
    _mix(integers, floats, 0, switch_rate, learn)
    if learn:
        for at in range(_SEEN, _INTEGERS):
            integers[at] += np.uint32(1)


@inlined_kernel
def _mix(integers: NumpyArray, floats: NumpyArray, depth: int, switch_rate: float, learn: bool) -> None:
    """Mix each tree's node at `depth` into its probabilities. One division serves for P and both totals."""
    for tree in range(TILE):
        at = depth * TILE + tree
        (count, total), weight = _smoothed(integers, at), floats[at]
        stay = weight * count
        mixed = stay + (1.0 - weight) * floats[_BEFORE + tree] * total  # P times the total
        product = mixed * (total + 1.0)
        shared = 1.0 / (product * total)
        inverse = total * shared
        new_weight = switch_rate + (1.0 - 2.0 * switch_rate) * stay * (total + 1.0) * inverse
        floats[_BEFORE + tree] = mixed * product * shared
        floats[_AFTER + tree] += new_weight * ((count + 1.0) * mixed * inverse - floats[_AFTER + tree])
        floats[at] = new_weight if learn else weight


@inlined_kernel
def _smoothed(integers: NumpyArray, at: int) -> tuple[float, float]:
    """The symbol's count and the total, with the prior. Only signed numbers convert to floats in SIMD."""
    count, total = np.int32(integers[_SEEN + at] - 2**31), np.int32(integers[_TOTAL + at] - 2**31)
    return count + (2**31 + 1 / SYMBOLS), total + (2**31 + 1.0)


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
def _load_paths(pools: _Pools, paths: _Paths, changes: int, codes: NumpyArray, allocate: bool) -> None:
    for change in range(changes):
        tree = paths.changed[change]
        code = paths.code[tree] = codes[tree]
        symbol, node = code & 7, np.uint32(1 + tree)
        for depth in range(DEPTH):
            _load_node(
                pools.inner_counts, pools.inner_pairs, node, symbol, paths.integers, depth * TILE + tree
            )
            paths.floats[depth * TILE + tree] = pools.weights[node]
            branch = SYMBOLS * node + (code >> 3 * (DEPTH - depth) & 7)
            node = pools.children[branch]
            if node == 0 and allocate:
                pool = int(depth == DEPTH - 1)
                node = pools.children[branch] = np.uint32(pools.used[pool])
                pools.used[pool] += 1
        _load_node(pools.leaf_counts, pools.leaf_pairs, node, symbol, paths.integers, DEPTH * TILE + tree)


@inlined_kernel
def _load_node(
    counts: NumpyArray, pairs: NumpyArray, node: np.uint32, symbol: int, integers: NumpyArray, at: int
) -> None:
    sums = pairs[4 * node] + pairs[4 * node + 1] + pairs[4 * node + 2] + pairs[4 * node + 3]
    integers[_NODE + at], integers[_SEEN + at] = node, counts[SYMBOLS * node + symbol]
    integers[_TOTAL + at] = sums + (sums >> 32)


@bare_kernel
def _store_paths(pools: _Pools, paths: _Paths, changes: int) -> None:
    for change in range(changes):
        tree = paths.changed[change]
        if paths.code[tree] != _NO_CODE:
            symbol = paths.code[tree] & 7
            for depth in range(DEPTH):
                at = depth * TILE + tree
                node = paths.integers[_NODE + at]
                pools.inner_counts[SYMBOLS * node + symbol] = paths.integers[_SEEN + at]
                pools.weights[node] = paths.floats[at]
            at = DEPTH * TILE + tree
            pools.leaf_counts[SYMBOLS * paths.integers[_NODE + at] + symbol] = paths.integers[_SEEN + at]


@bare_kernel
def _store_all_paths(all_pools: _Pools, all_paths: _Paths) -> None:
    for tile in range(len(all_paths.code)):
        pools, paths = _of_tile(all_pools, all_paths, tile)
        for tree in range(TILE):
            paths.changed[tree] = tree
        _store_paths(pools, paths, TILE)


@inlined_kernel
def _of_tile(pools: _Pools, paths: _Paths, tile: int) -> tuple[_Pools, _Paths]:
    a, b, c, d, e, f, g = pools
    own_paths = _Paths(paths.code[tile], paths.integers[tile], paths.floats[tile], paths.changed[tile])
    return _Pools(a[tile], b[tile], c[tile], d[tile], e[tile], f[tile], g[tile]), own_paths
