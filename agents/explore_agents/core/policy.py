"""What acts once training is over: no env, optimiser or bonus."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from explore.core.arrays import NumpyArray, Tree, map_tree, to_numpy
from explore.core.errors import InputError
from explore.core.state import State
from explore.spaces import Codec
from explore_agents.core.masks import checked_mask


class Policy(Protocol):
    """Anything with this `act`. One that honours action masks also takes `mask=`."""

    def act(
        self, obs: Tree, state: Any, *, first: Any, score: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[Any, Any]:
        """The actions for a batch of observations, and the state to pass to the next call.

        Args:
            state: what the last call returned; None at the start.
            first: [B], whether each observation opens an episode.
            score: [B], each episode's true return so far. Only tabular agents with `by_score` need it.
            rng: a generator to sample actions with. Without one, the best action is taken.
        """


class Situation(NamedTuple):
    """What a policy is told beside the observations. Each is None, or has a row for each observation."""

    first: NumpyArray | None
    score: NumpyArray | None
    mask: NumpyArray | None


class BuiltInPolicy(ABC):
    """A `Policy` that checks its input, and takes a single observation as well as a batch.

    Args:
        mask_width: the length of an action mask, for a policy that was trained with them.
    """

    def __init__(self, observations: Codec, mask_width: int | None = None) -> None:
        self.observations, self._mask_width = observations, mask_width

    def act(
        self,
        obs: Tree,
        state: Any = None,
        *,
        first: Any = None,
        score: Any = None,
        rng: np.random.Generator | None = None,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        batch, single = self.observations.as_batch(obs, "obs")
        rows = len(self.observations.split(batch)[0])
        if mask is None and self._mask_width is not None:
            raise InputError(
                "This agent was trained with action_mask, so it needs the allowed actions as mask=."
            )
        if mask is not None and self._mask_width is None:
            raise InputError("mask= is for an agent that was trained with action_mask.")
        situation = Situation(
            per_row(first, rows, bool, "first needs one flag"),
            per_row(score, rows, float, "score needs one number"),
            None if self._mask_width is None else checked_mask(mask, rows, self._mask_width),
        )
        actions, state = self.act_on_batch(batch, state, situation, rng)
        return map_tree(lambda rows: rows[0], actions) if single else actions, state

    @abstractmethod
    def act_on_batch(
        self, obs: Tree, state: Any, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, Any]: ...


class CheckedPolicy(BuiltInPolicy):
    """A user's `policy`, which is then only ever given checked batches and boolean masks."""

    def __init__(self, policy: Policy, observations: Codec, mask_width: int | None) -> None:
        super().__init__(observations, mask_width)
        self.policy = policy

    def act_on_batch(
        self, obs: Tree, state: Any, situation: Situation, rng: np.random.Generator | None
    ) -> tuple[NumpyArray, Any]:
        mask = {} if situation.mask is None else {"mask": situation.mask}
        result = self.policy.act(obs, state, first=situation.first, score=situation.score, rng=rng, **mask)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError(
                f"{type(self.policy).__name__}.act must return (actions, state), where state may be None."
            )
        return map_tree(to_numpy, result[0]), result[1]


class RepeatedActions:
    """A policy whose actions are each held for several steps, as they were in training."""

    def __init__(self, policy: Policy, steps: int) -> None:
        self.policy, self.steps = policy, steps

    def act(self, obs: Tree, state: Any = None, *, first: Any = None, **others: Any) -> tuple[Any, Any]:
        """All rows decide together. An episode that opens between two decisions starts on what is left of one."""
        action, left, inner = (None, 0, None) if state is None else state
        if not left or (first is not None and np.all(first)):
            (action, inner), left = self.policy.act(obs, inner, first=first, **others), self.steps
        return action, (action, left - 1, inner)


class NormalizedPolicy:
    """A policy that was trained under `NormalizeObservation`, with the statistics that its env must use.

    Args:
        has_env: whether some env is known to use them. Otherwise only `evaluate_policy` can play it.
    """

    def __init__(self, policy: Policy, statistics: list[State], has_env: bool) -> None:
        self.policy, self.statistics, self.has_env = policy, statistics, has_env

    def act(self, obs: Tree, state: Any = None, **situation: Any) -> tuple[Any, Any]:
        if not self.has_env:
            raise InputError(
                "This policy was trained under NormalizeObservation. Load it with env=, which gives that "
                "wrapper its statistics, or play it with evaluate_policy."
            )
        return self.policy.act(obs, state, **situation)

    def __getattr__(self, name: str) -> Any:
        if name == "policy" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.policy, name)


def bare(policy: Policy) -> Policy:
    """What decides afresh at every call, from the observations as they are given."""
    return bare(policy.policy) if isinstance(policy, RepeatedActions | NormalizedPolicy) else policy


def repeated(policy: Policy, steps: int) -> Policy:
    return policy if steps == 1 else RepeatedActions(policy, steps)


def per_row(given: Any, rows: int, dtype: type, need: str) -> NumpyArray | None:
    if given is None:
        return None
    if (values := to_numpy(given)).shape not in ((), (rows,)):
        raise InputError(f"{need}, or one for each of the {rows} observations, not {values.shape}.")
    return np.full(rows, values, dtype)
