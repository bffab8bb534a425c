"""Playing a policy, with nothing learned."""

import warnings
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from explore.core.errors import InputError, integer
from explore.core.seeding import derive_seed, generator
from explore.logs.logger import Logger
from explore.steps.envs import layers, sub_envs
from explore_agents.core.collector import Collector, Step, Timers
from explore_agents.core.env_state import EnvState
from explore_agents.core.environments import AnyVectorEnv, agent_env
from explore_agents.core.policy import NormalizedPolicy, Policy

_ENDLESS = 200_000
"""The steps after which an episode with no declared limit is taken never to end."""


def evaluate_policy(
    policy: Policy,
    env: Any,
    episodes: int = 30,
    *,
    seed: int = 0,
    deterministic: bool = False,
    max_steps: int | None = None,
    action_mask: str | None = None,
) -> dict[str, Any]:
    """The true scores of a policy in an env or a vector env, which must not be the one that it trains in.

    Args:
        deterministic: take the best action, and do not sample.
        max_steps: an episode that has not ended by then counts as it stands. By default, the env's own
            limit, or 200,000 if that is more.
        action_mask: as the agent's setting.

    Returns:
        `episode_return` (the mean), `episode_return_std`, `episode_length`, `episodes`, `returns`, and
        `cut_short`, the number of episodes that met `max_steps`.
    """
    env = agent_env(env)
    episodes = integer("episodes", episodes, high=10**7)
    seed = integer("seed", seed, low=0)
    limit = max(_ENDLESS, *_declared_limits(env)) if max_steps is None else integer("max_steps", max_steps)
    returns, lengths, cut_short = [], [], 0
    # Every env plays one episode a round, or short episodes would be too many.
    for played in range(0, episodes, env.num_envs):
        playing = np.arange(env.num_envs) < episodes - played
        scores, steps = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        collector = collector_for(env, seed, f"round {played}", action_mask)
        with closing(play(policy, collector, None if deterministic else seed, f"round {played}")) as game:
            for _, step in zip(range(limit), game, strict=False):
                over = playing & ~np.isnan(step.game_score)
                scores[over] = step.game_score[over]
                steps += playing
                playing &= ~over
                if not playing.any():
                    break
        if unknown := collector.games.rewards.unknown:
            raise InputError(f"This env has no true score to report, since {unknown}.")
        returns += np.where(playing, collector.games.so_far, scores)[steps > 0].tolist()
        lengths += steps[steps > 0].tolist()
        cut_short += int(playing.sum())
    if cut_short and max_steps is None:
        warnings.warn(
            f"{cut_short} episodes had not ended after {limit:,} steps, and count as they stood. Set the number "
            "of steps to score as max_steps, or eval_max_steps in a config.",
            stacklevel=1,
        )
    return {
        "episode_return": float(np.mean(returns)),
        "episode_return_std": float(np.std(returns)),
        "episode_length": float(np.mean(lengths)),
        "episodes": episodes,
        "returns": returns,
        "cut_short": cut_short,
    }


def collector_for(env: AnyVectorEnv, seed: int, purpose: str, action_mask: str | None) -> Collector:
    """Each `purpose` has its own episodes."""
    return Collector(env, derive_seed(seed, f"evaluation {purpose}"), Logger(), Timers(), action_mask)


def play(policy: Policy, collector: Collector, seed: int | None, purpose: str) -> Generator[Step, None, None]:
    """Steps without end, from a reset. With no `seed`, of the best actions."""
    rng = None if seed is None else generator(seed, f"evaluation actions {purpose}")
    state = None
    with ExitStack() as stack:
        if isinstance(policy, NormalizedPolicy):
            stack.callback(EnvState(collector.env).normalize_by(policy.statistics))
            policy = policy.policy
        while True:
            obs = collector.obs
            mask = {} if collector.masks is None else {"mask": collector.mask}
            action, state = policy.act(
                obs, state, first=collector.decoder.first, score=collector.returns, rng=rng, **mask
            )
            yield collector.step(action)


def _declared_limits(env: AnyVectorEnv) -> list[int]:
    found = [layer for each in (env, *sub_envs(env)) for layer in layers(each)]
    limits = [getattr(layer, "_max_episode_steps", None) for layer in found]
    specs = [getattr(env.unwrapped, "spec", None)]
    if isinstance(env.unwrapped, AsyncVectorEnv):
        specs += env.unwrapped.get_attr("spec")
    limits += [getattr(spec, "max_episode_steps", None) for spec in specs]
    return [limit if isinstance(limit, int) else 0 for limit in limits]
