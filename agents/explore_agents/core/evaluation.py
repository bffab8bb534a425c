"""Playing a policy, with nothing learned."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from explore.core.errors import integer
from explore.core.seeding import derive_seed, generator
from explore.logs.logger import Logger
from explore_agents.core.collector import Collector, Step, Timers
from explore_agents.core.environments import AnyVectorEnv, agent_env
from explore_agents.core.policy import Policy


def evaluate_policy(
    policy: Policy,
    env: Any,
    episodes: int = 30,
    *,
    seed: int = 0,
    deterministic: bool = False,
    max_steps: int = 27_000,
    action_mask: str | None = None,
) -> dict[str, Any]:
    """The true scores of a policy in an env or a vector env, which must not be the one that it trains in.

    Args:
        deterministic: take the best action, and do not sample.
        max_steps: an episode that has not ended by then counts as it stands.
        action_mask: as the agent's setting.

    Returns:
        `episode_return` (the mean), `episode_return_std`, `episode_length`, `episodes` and `returns`.
    """
    env = agent_env(env)
    episodes = integer("episodes", episodes, high=10**7)
    seed = integer("seed", seed, low=0)
    max_steps = integer("max_steps", max_steps)
    returns, lengths = [], []
    # Every env plays one episode a round, or short episodes would be too many.
    for played in range(0, episodes, env.num_envs):
        playing = np.arange(env.num_envs) < episodes - played
        scores, steps = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        game = play(policy, env, seed, f"round {played}", deterministic, action_mask)
        for _, step in zip(range(max_steps), game, strict=False):
            over = playing & ~np.isnan(step.game_score)
            scores = np.where(over, step.game_score, scores + step.extrinsic_reward * playing)
            steps += playing
            playing &= ~over
            if not playing.any():
                break
        returns += scores[steps > 0].tolist()
        lengths += steps[steps > 0].tolist()
    return {
        "episode_return": float(np.mean(returns)),
        "episode_return_std": float(np.std(returns)),
        "episode_length": float(np.mean(lengths)),
        "episodes": episodes,
        "returns": returns,
    }


def play(
    policy: Policy, env: AnyVectorEnv, seed: int, purpose: str, deterministic: bool, action_mask: str | None
) -> Iterator[Step]:
    """Steps without end, from a reset. Each `purpose` has its own episodes."""
    env_seed = derive_seed(seed, f"evaluation {purpose}")
    collector = Collector(env, env_seed, Logger(), Timers(), action_mask)
    rng = None if deterministic else generator(seed, f"evaluation actions {purpose}")
    state = None
    while True:
        obs = collector.obs
        mask = {} if action_mask is None else {"mask": collector.mask}
        action, state = policy.act(
            obs, state, first=collector.decoder.first, score=collector.returns, rng=rng, **mask
        )
        yield collector.step(action)
