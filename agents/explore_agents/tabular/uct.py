"""Monte Carlo tree search with UCB1 at each node (Kocsis and Szepesvári 2006)."""

import copy
import math
from collections.abc import Callable, Hashable
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils import EzPickle
from numpy.typing import ArrayLike
from pydantic import Field

from explore.bonuses.capacity import checked_transitions
from explore.core.arrays import NumpyArray, Tree
from explore.core.errors import InputError, integer
from explore.core.options import Count, Share, Weight
from explore.core.seeding import generator
from explore.spaces import Codec
from explore_agents.choice import greedy
from explore_agents.core.agent import Agent
from explore_agents.core.environments import AnyVectorEnv
from explore_agents.core.policy import Policy
from explore_agents.core.settings import AgentSettings, Settings

Play = Callable[[int], tuple[Hashable, float, bool]]
"""Takes an action in one simulation, and returns the state reached, the reward and whether it has ended."""


class Search(Settings):
    simulations: Annotated[Count, Field(le=10_000_000)] = 200
    depth: Annotated[Count, Field(le=1_000_000)] = 30
    gamma: Share = 0.99
    c: Weight = math.sqrt(2)

    def best_action(self, start: Callable[[], Play], actions: int, rng: np.random.Generator) -> int:
        """The root's action with the best mean return. `start` opens a simulation at the root."""
        root = self.grow_tree(start, actions, rng)
        return int(greedy(np.where(root.visits > 0, root.values, -np.inf)[None], rng)[0])

    def grow_tree(self, start: Callable[[], Play], actions: int, rng: np.random.Generator) -> "Node":
        root = Node(actions)
        for _ in range(self.simulations):
            self._simulate(root, start(), rng)
        return root

    def _simulate(self, root: "Node", play: Play, rng: np.random.Generator) -> None:
        """Descend by UCB1, add one node, and go on at random."""
        path: list[tuple[Node | None, int, float]] = []
        node: Node | None = root
        for blind in rng.integers(len(root.visits), size=self.depth).tolist():
            action = blind if node is None else node.choose(self.c, rng)
            state, reward, done = play(action)
            path.append((node, action, reward))
            if node is not None:
                parent, node = node, node.children.get((action, state))
                if node is None:
                    parent.children[action, state] = Node(len(root.visits))
            if done:
                break
        total = 0.0
        for node, action, reward in reversed(path):
            total = reward + self.gamma * total
            if node is not None:
                node.visits[action] += 1
                node.values[action] += (total - node.values[action]) / node.visits[action]


class Node:
    def __init__(self, actions: int) -> None:
        self.visits, self.values = np.zeros(actions), np.zeros(actions)
        self.children: dict[tuple[int, Hashable], Node] = {}

    def choose(self, c: float, rng: np.random.Generator) -> int:
        if not self.visits.all():
            return int(greedy(-self.visits[None], rng)[0])
        bounds = self.values + c * np.sqrt(math.log(self.visits.sum()) / self.visits)
        return int(greedy(bounds[None], rng)[0])


def uct_in_model(
    transitions: ArrayLike, rewards: ArrayLike, state: int, *, seed: int = 0, **search: Any
) -> int:
    """UCT's action in `state` of a known model.

    Args:
        transitions: [S, A, S].
        rewards: [S, A] or [S, A, S].
        search: `simulations`, `depth`, `gamma`, and `c`, which suits returns from 0 to 1 unless scaled.
    """
    model, table = checked_transitions(transitions), np.asarray(rewards, float)
    if table.shape not in (model.shape, model.shape[:2]) or not np.isfinite(table).all():
        raise InputError(
            f"rewards must be finite, and shaped {model.shape[:2]} or {model.shape}, not {table.shape}."
        )
    table = np.broadcast_to(np.atleast_3d(table), model.shape)
    cumulative = model.cumsum(axis=2)
    root = integer("state", state, 0, len(model) - 1)
    rng = generator(integer("seed", seed, low=0), "uct")

    def start() -> Play:
        here = root

        def play(action: int) -> tuple[Hashable, float, bool]:
            nonlocal here
            before, here = here, int(cumulative[here, action, :-1].searchsorted(rng.random(), "right"))
            return here, table[before, action, here], False

        return play

    return Search.parse(search, "UCT option").best_action(start, model.shape[1], rng)


def uct_in_env(env: gymnasium.Env[Any, Any], *, seed: int = 0, **search: Any) -> int:
    """UCT's action in the env's present state, found in deep copies of it. The env itself is not stepped."""
    settings = Search.parse(search, "UCT option")
    return _search_env(env, settings, generator(integer("seed", seed, low=0), "uct"))


def _search_env(env: gymnasium.Env[Any, Any], search: Search, rng: np.random.Generator) -> int:
    space, codec = env.action_space, Codec(env.observation_space, layout="vector", warn=False)
    if not isinstance(space, Discrete):
        raise InputError(f"UCT needs a Discrete action space, not {space}.")
    _require_copyable(env)

    def start() -> Play:
        twin = copy.deepcopy(env)
        twin.unwrapped.np_random = rng  # its own generator would show every simulation the true future

        def play(action: int) -> tuple[Hashable, float, bool]:
            obs, reward, terminated, truncated, _ = twin.step(action + int(space.start))
            state = b"".join(np.asarray(array).tobytes() for array in codec.split(obs))
            return state, float(reward), terminated or truncated

        return play

    return search.best_action(start, int(space.n), rng) + int(space.start)


def _require_copyable(env: gymnasium.Env[Any, Any]) -> None:
    name = type(env.unwrapped).__name__
    if isinstance(env.unwrapped, EzPickle):
        raise InputError(f"UCT needs an env that can be copied, and a copy of {name} starts over.")
    try:
        copy.deepcopy(env)
    except TypeError as error:
        raise InputError(f"UCT needs an env that can be copied, and {name} cannot: {error}.") from None


class UCTSettings(AgentSettings, Search):
    """docs/tabular.md describes them."""


class UCT(Agent):
    """Searches copies of the env before every step, and learns nothing (Kocsis and Szepesvári 2006)."""

    settings_class = UCTSettings
    settings: UCTSettings
    default_envs = bonus_update_every = 1

    def build(self) -> None:
        self.discrete_actions()
        if self.intrinsic is not None or self.settings.extrinsic_coef != 1:
            raise InputError(
                "UCT searches on the env's own reward, so it takes no bonus and no extrinsic_coef."
            )
        if self.can_learn:
            _require_copyable(_single_envs(self.env)[0])

    def advance(self, until: int) -> None:
        until = min(until, self.steps + 10)
        policy = _Searching(self.env, self.settings, self.seed)
        while self.steps < until:
            self.step_envs(policy.act(self.collector.obs, rng=self.random)[0])

    def get_policy(self) -> Policy:
        raise InputError("UCT needs the env itself, and not an observation. Use uct_in_env(env).")

    def policy_for(self, env: AnyVectorEnv) -> Policy:
        return _Searching(env, self.settings, self.seed)


class _Searching:
    def __init__(self, env: AnyVectorEnv, search: Search, seed: int) -> None:
        self._envs, self._search, self._seed = _single_envs(env), search, seed

    def act(
        self, obs: Tree, state: None = None, *, rng: np.random.Generator | None = None, **_: Any
    ) -> tuple[NumpyArray, None]:
        rng = rng or generator(self._seed, "uct")
        return np.array([_search_env(env, self._search, rng) for env in self._envs]), None


def _single_envs(env: AnyVectorEnv) -> list[gymnasium.Env[Any, Any]]:
    if not hasattr(env.unwrapped, "envs"):
        raise InputError(
            f"UCT needs envs that can be copied one by one, and a {type(env.unwrapped).__name__} has none."
        )
    return list(env.unwrapped.envs)
