"""The one planner: prioritised sweeping (Moore and Atkeson 1993) of a `Rule` over a `Model`."""

from typing import Any, NamedTuple

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore.kernels.compiler import bare_kernel
from explore_agents.tabular.model import END, NONE, Model, with_room


class Rule(NamedTuple):
    """Q = `untried` while n < `known_after`, and after that

        Q = reward_weight·R̂ + optimism/√n − frequency·n − recency·(time of the last visit) + γ·P̂·V.

    With `width`, up to width/(2√n) of P̂ moves from the worst successors to the best state of all (MBIE).
    With `prior`, every state counts as a successor that many times, and Q gains curiosity/(1 + all counts) (BEB).
    """

    gamma: float
    tolerance: float
    """A state's predecessors are backed up once its value has moved by more than this."""
    untried: float = 0.0
    known_after: float = 1.0
    reward_weight: float = 1.0
    optimism: float = 0.0
    frequency: float = 0.0
    recency: float = 0.0
    width: float = 0.0
    prior: float = 0.0
    curiosity: float = 0.0
    rare_outcome_threshold: float = 0.0
    """An outcome with less than this share of a pair's visits is worth no more than the mean of the others."""
    min_terminal_visits: float = 1.0
    """A pair that has always cost a life or ended the episode stays `untried` for this many visits."""


_RULE = np.dtype([(name, float) for name in Rule._fields])
_VALUE, _PASSED_ON, _PRIORITY = range(3)  # columns of `values`
_QUEUED, _SWEEP_AT, _SHARED, _STATES = range(4)  # entries of `progress`


class Planner(Stateful):
    """Keeps Q for one rule up to date as the model changes, spending a bounded amount of work on each step.

    Args:
        prior_rewards: [states, actions], each pair's given reward averaged over all successors, for `Rule.prior`.

    Attributes:
        q: [at least the model's states, actions].
    """

    stateful = ("q", "values", "queue", "places", "progress")

    def __init__(self, model: Model, rule: Rule, prior_rewards: NumpyArray | None = None) -> None:
        self.model, self.rule = model, rule
        self._rule = np.array([tuple(rule)], _RULE)
        given = np.zeros((0, 0)) if prior_rewards is None else prior_rewards
        self._prior_rewards = np.ascontiguousarray(given, float)
        self.q = np.zeros((0, model.pairs.shape[1]))
        self.values = np.zeros((0, 3))
        self.queue = np.zeros(0, np.int64)  # a heap of states
        self.places = np.zeros(0, np.int64)  # each state's place in it
        self.progress = np.zeros(4)

    def plan(self, work: int, state: int = NONE, action: int = NONE) -> bool:
        """Take in new states and a change to one pair, then back up about `work` edges. True if nothing is left."""
        model = self.model
        if len(self.q) < model.states:
            self.q = with_room(self.q, model.states)
            self.values = with_room(self.values, model.states)
            self.queue = with_room(self.queue, model.states)
            self.places = with_room(self.places, model.states, NONE)
        own = self.q, self.values, self.queue, self.places, self.progress, self._rule, self._prior_rewards
        return _plan(model.pairs, model.edges, model.first_in, *own, model.states, work, state, action)


@bare_kernel
def _plan(
    pairs: NumpyArray, edges: NumpyArray, first_in: NumpyArray,
    q: NumpyArray, values: NumpyArray, queue: NumpyArray, places: NumpyArray, progress: NumpyArray,
    rules: NumpyArray, prior_rewards: NumpyArray, states: int, work: int, state: int, action: int,
) -> bool:  # fmt: skip
    rule, actions = rules[0], q.shape[1]
    problem = pairs, edges, q, values, progress, rule, prior_rewards, states
    heap = values, queue, places, progress
    if progress[_STATES] < states:
        if rule.prior:  # every pair's prior now covers more states
            progress[_SWEEP_AT] = progress[_STATES]
        for new in range(int(progress[_STATES]), states):
            _back_up(problem, heap, new, 0, actions)
        progress[_STATES] = states
    if state != NONE:
        _back_up(problem, heap, state, action, action + 1)
    while work > 0:
        if progress[_SWEEP_AT] > 0:
            progress[_SWEEP_AT] -= 1
            work -= _back_up(problem, heap, int(progress[_SWEEP_AT]), 0, actions)
        elif progress[_QUEUED] > 0:
            moved = _pop(heap)
            values[moved, _PASSED_ON] = values[moved, _VALUE]
            number = first_in[moved]
            while number != NONE:
                edge = edges[number]
                work -= _back_up(problem, heap, edge.state, edge.action, edge.action + 1)
                number = edge.next_in
            work -= 1
        elif rule.width or rule.prior:
            # Every pair depends on the best or the mean value. When that moves, all are swept.
            best, total = -np.inf, 0.0
            for each in range(states):
                best, total = max(best, values[each, _VALUE]), total + values[each, _VALUE]
            shared = best if rule.width else total / states
            if abs(shared - progress[_SHARED]) <= rule.tolerance:
                return True
            progress[_SHARED], progress[_SWEEP_AT] = shared, states
        else:
            return True
    return False


@bare_kernel
def _back_up(problem: Any, heap: Any, state: int, first_action: int, end_action: int) -> int:
    """Work out these actions' Q afresh, and queue the state if its value has moved. Returns the work done."""
    pairs, edges, q, values, progress, rule, prior_rewards, states = problem
    work = 0
    for action in range(first_action, end_action):
        pair = pairs[state, action]
        visits, onward, number = pair.visits, 0.0, pair.first_edge
        work += 1
        while number != NONE:
            onward += edges[number].count * _value(values, edges[number].successor)
            number, work = edges[number].next, work + 1
        if rule.prior:
            imagined = rule.prior * states
            reward = prior_rewards[state, action] if len(prior_rewards) else pair.rewards / max(visits, 1)
            total = pair.rewards + rule.gamma * onward + imagined * (reward + rule.gamma * progress[_SHARED])
            q[state, action] = total / (visits + imagined) + rule.curiosity / (1 + visits + imagined)
        elif visits < rule.known_after or (visits < rule.min_terminal_visits and not pair.survived):
            q[state, action] = rule.untried
        else:
            rare = rule.rare_outcome_threshold * visits
            if rare > 1:
                onward -= _gain_from_luck(edges, values, pair.first_edge, rare)
            if rule.width:
                movable = rule.width * np.sqrt(visits) / 2
                onward += _gain_from_moving(edges, values, pair.first_edge, movable, progress[_SHARED])
            bonus = rule.optimism / np.sqrt(visits) - rule.frequency * visits - rule.recency * pair.last_visit
            q[state, action] = (rule.reward_weight * pair.rewards + rule.gamma * onward) / visits + bonus
    value = -np.inf
    for action in range(q.shape[1]):
        value = max(value, q[state, action])
    values[state, _VALUE] = value
    if abs(value - values[state, _PASSED_ON]) > rule.tolerance:
        _push(heap, state, abs(value - values[state, _PASSED_ON]))
    return work


@bare_kernel
def _value(values: NumpyArray, state: int) -> float:
    return 0.0 if state == END else values[state, _VALUE]


@bare_kernel
def _gain_from_luck(edges: NumpyArray, values: NumpyArray, first_edge: int, rare: float) -> float:
    """What Σ count·V owes to successors that are counted less than `rare` times and beat the others' mean."""
    total, counts, number = 0.0, 0.0, first_edge
    while number != NONE:
        edge = edges[number]
        if edge.count >= rare:
            total, counts = total + edge.count * _value(values, edge.successor), counts + edge.count
        number = edge.next
    gain, number = 0.0, first_edge if counts else NONE
    while number != NONE:
        edge = edges[number]
        if edge.count < rare:
            gain += edge.count * max(_value(values, edge.successor) - total / counts, 0.0)
        number = edge.next
    return gain


@bare_kernel
def _gain_from_moving(
    edges: NumpyArray, values: NumpyArray, first_edge: int, counts: float, best: float
) -> float:
    """What Σ count·V gains when up to `counts` move to a state worth `best`, from the lowest-valued successors up."""
    gain, floor = 0.0, -np.inf
    while counts > 0:
        lowest, there, number = best, 0.0, first_edge
        while number != NONE:
            value = _value(values, edges[number].successor)
            if floor < value <= lowest:
                lowest, there = value, edges[number].count + (there if value == lowest else 0.0)
            number = edges[number].next
        if lowest >= best:
            break
        gain += min(there, counts) * (best - lowest)
        counts, floor = counts - there, lowest
    return gain


@bare_kernel
def _push(heap: Any, state: int, priority: float) -> None:
    """Queue a state, or raise its priority."""
    values, queue, places, progress = heap
    place = places[state]
    if place == NONE:
        place = int(progress[_QUEUED])
        progress[_QUEUED] += 1
    elif priority <= values[state, _PRIORITY]:
        return
    values[state, _PRIORITY] = priority
    while place > 0 and values[queue[(place - 1) // 2], _PRIORITY] < priority:
        queue[place] = queue[(place - 1) // 2]
        places[queue[place]] = place
        place = (place - 1) // 2
    queue[place], places[state] = state, place


@bare_kernel
def _pop(heap: Any) -> Any:
    values, queue, places, progress = heap
    progress[_QUEUED] -= 1
    size = int(progress[_QUEUED])
    top, last, place = queue[0], queue[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and values[queue[child + 1], _PRIORITY] > values[queue[child], _PRIORITY]:
            child += 1
        if values[queue[child], _PRIORITY] <= values[last, _PRIORITY]:
            break
        queue[place] = queue[child]
        places[queue[place]] = place
        place = child
    queue[place], places[last] = last, place
    places[top] = NONE
    return top
