import math
from collections import defaultdict

import numpy as np
import pytest
from gymnasium import spaces

import explore
from explore.kernels.context_trees import ContextTrees
from explore.kernels.contexts import sequence_codes
from tests.helpers import TWO, visits

STACK = spaces.Box(0, 255, (4, 84, 84), np.uint8)


class PlainTree:
    """One context tree, written as its formulas are."""

    def __init__(self):
        self.counts = defaultdict(lambda: [0] * 8)
        self.weights = defaultdict(lambda: (0.5, 0.5))
        self.t = 0

    def estimate(self, node, symbol):
        return (self.counts[node][symbol] + 1 / 8) / (sum(self.counts[node]) + 1)

    def probability(self, context, symbol, depth=0):
        e = self.estimate(context[:depth], symbol)
        if depth == 4:
            return e
        u, v = self.weights[context[:depth]]
        return (u * e + v * self.probability(context, symbol, depth + 1)) / (u + v)

    def learn(self, context, symbol):
        before = self.probability(context, symbol)
        self.t += 1
        alpha = 1 / (self.t + 1)
        for depth in range(5):  # from the root, so that each node sees its child before the update
            node = context[:depth]
            if depth < 4:
                u, v = self.weights[node]
                stay, split = (
                    u * self.estimate(node, symbol),
                    v * self.probability(context, symbol, depth + 1),
                )
                u, v = (1 - alpha) * stay + alpha * split, (1 - alpha) * split + alpha * stay
                self.weights[node] = u / (u + v), v / (u + v)
            self.counts[node][symbol] += 1
        return before, self.probability(context, symbol)


def plain_log_probs(frames):
    """log ρ and log ρ′ of each frame of grey levels, with one tree per pixel."""
    trees, results = defaultdict(PlainTree), []
    for frame in frames:
        padded = np.pad(frame // 32, 1).tolist()
        logs = np.zeros(2)
        for y, x in np.ndindex(frame.shape):
            context = padded[y + 1][x], padded[y][x + 1], padded[y][x], padded[y][x + 2]
            logs += np.log(trees[y, x].learn(context, padded[y + 1][x + 1]))
        results.append(logs)
    return np.transpose(results)


def code(context, symbol):
    return int("".join(map(str, (*context, symbol))), 8)


def test_one_tree_gives_the_known_probabilities():
    rows = [
        ((0, 0, 0, 0), 3, 0.125000, 0.562500),
        ((0, 0, 0, 0), 3, 0.562500, 0.708333),
        ((0, 0, 1, 0), 5, 0.052083, 0.337646),
        ((0, 0, 0, 0), 3, 0.566759, 0.655270),
        ((2, 0, 0, 0), 3, 0.351542, 0.650461),
        ((0, 0, 1, 0), 5, 0.234035, 0.402346),
    ]
    codes = np.array([[code(context, symbol)] for context, symbol, *_ in rows], np.uint16)
    np.testing.assert_allclose(np.exp(ContextTrees(1).learn(codes)).T, [row[2:] for row in rows], atol=1e-6)


def test_any_first_frame_has_the_known_probability_and_gain(freeway_stacks):
    before, after = explore.CTS(STACK, TWO).counter.models[0].learn(freeway_stacks[:1])
    assert before[0] == pytest.approx(-3668.135, abs=1e-3)
    assert after[0] - before[0] == pytest.approx(2653.193, abs=1e-3)


def test_agrees_with_a_plain_twin_on_freeway(freeway_stacks, two_threads):
    stacks = freeway_stacks[[*range(12), *[5] * 24, 40, 5, 41]]
    frames = np.floor(stacks[:, -1].reshape(-1, 42, 2, 42, 2).mean(axis=(2, 4)) + 0.5).astype(int)
    before, after = plain_log_probs(frames)
    np.testing.assert_allclose(
        explore.CTS(STACK, TWO).counter.models[0].learn(stacks), [before, after], rtol=1e-10
    )

    counts = (1 - np.exp(after)) / np.expm1(np.minimum(after - before, 700))
    given = explore.CTS(STACK, TWO).observe(visits(stacks))[:, 0]
    np.testing.assert_allclose(given, 1 / np.sqrt(counts + 0.01), rtol=1e-6)
    assert given.min() < 9 < given.max()


def test_agrees_with_the_twin_on_noise_that_outgrows_the_node_pools():
    frames = np.random.default_rng(0).integers(256, size=(60, 12, 13), dtype=np.uint8)
    model = explore.CTS(spaces.Box(0, 255, (12, 13), np.uint8), TWO).counter.models[0]
    size = model.trees.nbytes
    np.testing.assert_allclose(model.learn(frames), plain_log_probs(frames), rtol=1e-10)
    assert model.trees.nbytes > 2 * size


def test_a_surprise_too_small_for_a_float_keeps_its_logarithm():
    trees, twin = ContextTrees(128), PlainTree()
    trees.learn(np.zeros((400, 128), np.uint16))
    for _ in range(400):
        twin.learn((0, 0, 0, 0), 0)
    before, _ = trees.query(np.full((1, 128), 7, np.uint16))
    assert before[0] == pytest.approx(128 * math.log(twin.probability((0, 0, 0, 0), 7)), rel=1e-10)
    assert math.exp(before[0]) == 0


def test_the_number_of_threads_changes_nothing(freeway_stacks, request):
    alone = explore.CTS(STACK, TWO).counter.models[0].learn(freeway_stacks)
    request.getfixturevalue("two_threads")
    np.testing.assert_array_equal(explore.CTS(STACK, TWO).counter.models[0].learn(freeway_stacks), alone)


def test_sees_only_the_newest_frame_and_only_divides_one_of_42(freeway_stacks):
    blanked = freeway_stacks.copy()
    blanked[:, :3] = 0
    given = [explore.CTS(STACK, TWO).observe(visits(stacks)) for stacks in (freeway_stacks, blanked)]
    np.testing.assert_array_equal(*given)

    frames = np.random.default_rng(0).integers(256, size=(2, 42, 42), dtype=np.uint8)
    model = explore.CTS(spaces.Box(0, 255, (42, 42), np.uint8), TWO).counter.models[0]
    np.testing.assert_allclose(model.learn(frames), plain_log_probs(frames), rtol=1e-10)


def test_a_vector_symbols_context_is_the_four_before_it():
    expected = [0o00001, 0o10002, 0o21003, 0o32104, 0o43215, 0o54326]
    assert sequence_codes(np.array([[1, 2, 3, 4, 5, 6]])).tolist() == [expected]


def test_pseudo_counts_of_vectors_track_true_counts():
    points = np.array([[-0.9, 0.1], [0.2, 0.7], [0.8, -0.5], [0.0, 0.0]], np.float32)
    order = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [600, 200, 50]))
    bonus = explore.CTS(spaces.Box(-1, 1, (2,)), TWO)
    bonus.observe(visits(points[order]))
    counts = bonus.pseudo_count(points)
    np.testing.assert_allclose(counts[1:3], [200, 50], rtol=0.2)
    assert counts[0] > 500  # and may be inf: switching can cancel so small a gain
    assert counts[3] < 0.1


def test_the_surprise_of_a_frames_pixels_adds_up_to_its_own(freeway_stacks):
    bonus = explore.CTS(spaces.Box(0, 255, (4, 84, 84), np.uint8), TWO)
    bonus.observe(visits(freeway_stacks[:50]))
    marked = freeway_stacks[49:50].copy()
    marked[0, -1, 2:4, 60:62] = 255 - marked[0, -1, 2:4, 60:62]
    [surprise] = bonus.maps(marked)["novelty/surprise"]
    assert surprise.sum() == pytest.approx(-bonus.counter.models[0].query(marked)[0].item())
    assert np.unravel_index(surprise.argmax(), surprise.shape) == (1, 30)
