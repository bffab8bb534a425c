"""Methods that today's agents have only for programs written against release 0.1."""

from typing import Any

import numpy as np

from explore.core.arrays import NumpyArray, Tree


def choose(self: Any, obs: Tree, random: np.random.Generator | None) -> Any:
    """By the nearest policy that is not itself made from `choose`."""
    makers = (vars(cls).get("get_policy") for cls in type(self).__mro__)
    policy = next(make for make in makers if make not in (None, _policy_from_choose))(self)
    told = vars(self).setdefault("_told", {})
    actions, told["state"] = getattr(policy, "policy", policy).act(
        obs, told.get("state"), first=told.get("first"), score=told.get("score"), rng=random
    )
    if told.get("first") is not None:
        told["first"] = False
    return actions


def choose_in(self: Any, env: Any, obs: Tree, random: np.random.Generator | None) -> Any:
    return self.choose(obs, random)


def search_in(self: Any, env: Any, obs: Tree, random: np.random.Generator | None) -> Any:
    from explore_agents.tabular.uct import UCT

    return UCT.policy_for(self, env).act(obs, None, first=None, rng=random)[0]


def open_episodes(self: Any, first: NumpyArray | None) -> None:
    vars(self).setdefault("_told", {})["first"] = first


def note_scores(self: Any, scores: NumpyArray | None) -> None:
    vars(self).setdefault("_told", {})["score"] = scores


def acting(self: Any) -> Any:
    from explore_agents.ppo.fast_actor import acting_function

    return acting_function(self)


def recalling(self: Any, inputs: Any, recall: Any) -> Any:
    return self.unroll(self.body(inputs), recall)


def adopt(cls: Any) -> None:
    """A subclass that overrides `choose` or its companions gets a policy that calls them."""
    if vars(cls).keys() & {
        "choose",
        "choose_in",
        "open_episodes",
        "note_scores",
    } and "get_policy" not in vars(cls):
        cls.get_policy = cls.policy_for = _policy_from_choose


class _Choosing:
    def __init__(self, agent: Any, env: Any) -> None:
        self._agent, self._env = agent, env

    def act(
        self, obs: Tree, state: Any, *, first: Any, score: Any = None, rng: Any = None
    ) -> tuple[Any, Any]:
        agent = self._agent
        agent.note_scores(score)
        agent.open_episodes(first)
        return agent.choose(obs, rng) if self._env is None else agent.choose_in(self._env, obs, rng), None


def _policy_from_choose(agent: Any, env: Any = None) -> Any:
    from explore_agents.core.policy import repeated

    return repeated(_Choosing(agent, env), agent.action_repeat)
