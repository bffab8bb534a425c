"""Playing a saved agent, with learning off and nothing written to its run."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from explore.arrays import NumpyArray, to_numpy
from explore.errors import InputError, integer
from explore.logs.curves import Curves
from explore.seeding import derive_seed, generator
from explore.state import State
from explore_agents import saving
from explore_agents.agent import Agent
from explore_agents.collector import Collector, Step, Timers
from explore_agents.env_state import EnvState
from explore_agents.environments import AnyVectorEnv, make_vector_env
from explore_agents.runs.animation import Animation
from explore_agents.runs.building import agent_class
from explore_agents.runs.config import RunConfig
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.soundness import require_sound_policy
from explore_agents.runs.user_code import register_classes


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 30,
    *,
    seed: int = 0,
    deterministic: bool = False,
    max_steps: int = 27_000,
    device: str = "auto",
    gif: str | os.PathLike[str] | None = None,
    gif_steps: int = 1000,
) -> dict[str, Any]:
    """The true scores of a run's newest whole checkpoint, as `explore eval` gives them.

    Args:
        deterministic: take the best action, and do not sample as the agent does at the end of training.
        max_steps: an episode that has not ended by then counts as it stands.
        gif: a file for up to `gif_steps` steps of one more episode, with the bonus traced beneath.
    """
    episodes, seed = integer("episodes", episodes, high=10**7), integer("seed", seed, low=0)
    max_steps, gif_steps = integer("max_steps", max_steps), integer("gif_steps", gif_steps)
    folder = RunFolder.existing(run)
    config = folder.read_config()
    register_classes(config.bonus_classes)
    path, saved = folder.checkpoints.newest_whole(
        lambda _: None, lambda text: print(text, file=sys.stderr), require_sound_policy
    )
    statistics = saving.migrated(saved)["normalizers"]
    agent = agent_class(config).from_checkpoint(
        {**saving.migrated(saved), "normalizers": {}},
        device=device,
        bonus=config.bonus,
        bonus_options=config.bonus_options,
        **config.agent_options,
    )
    player = _Player(agent, seed, deterministic)
    if gif is not None:
        with closing(_envs(config, 1, statistics, render=True)) as env:
            player.film(env, min(gif_steps, max_steps)).save(Path(gif))
    with closing(_envs(config, min(episodes, agent.default_envs), statistics)) as env:
        returns, lengths = zip(*player.episodes(env, episodes, max_steps), strict=True)
    return {
        "episode_return": float(np.mean(returns)),
        "episode_return_std": float(np.std(returns)),
        "episode_length": float(np.mean(lengths)),
        "episodes": episodes,
        "returns": list(returns),
        "steps": agent.steps,
        "checkpoint": str(path),
    }


def _envs(config: RunConfig, count: int, statistics: State, *, render: bool = False) -> AnyVectorEnv:
    """Where the run's envs normalised observations or rewards, these do it by the same statistics."""
    env = make_vector_env(config.env, count, config.env_options, render=render)
    if any(statistics.values()):
        wrappers = EnvState(env)
        wrappers.load_state_dict(statistics)
        wrappers.freeze_statistics()
    return env


class _Player:
    def __init__(self, agent: Agent, seed: int, deterministic: bool) -> None:
        self._agent, self._seed, self._deterministic = agent, seed, deterministic

    def episodes(self, env: AnyVectorEnv, count: int, max_steps: int) -> Iterator[tuple[float, int]]:
        """The return and length of each. Every env plays one a round, or short episodes would be too many."""
        for played in range(0, count, env.num_envs):
            playing = np.arange(env.num_envs) < count - played
            returns, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
            for _, step in zip(range(max_steps), self._steps(env, f"round {played}"), strict=False):
                over = playing & ~np.isnan(step.game_score)
                returns = np.where(over, step.game_score, returns + step.task_reward * playing)
                lengths += playing
                playing &= ~over
                if not playing.any():
                    break
            yield from zip(returns[lengths > 0].tolist(), lengths[lengths > 0].tolist(), strict=True)

    def film(self, env: AnyVectorEnv, steps: int) -> Animation:
        game, animation = env.unwrapped.envs[0], Animation()  # type: ignore[attr-defined]
        if game.render_mode != "rgb_array":
            raise InputError("A GIF needs an env that takes render_mode='rgb_array', and this one does not.")
        for _, step in zip(range(steps), self._steps(env, "film"), strict=False):
            animation.add(
                game.last_picture if step.ended[0] else game.render(), step.task_reward[0], self._bonus(step)
            )
            if step.ended[0]:
                break
        return animation

    def _steps(self, env: AnyVectorEnv, purpose: str) -> Iterator[Step]:
        collector = Collector(env, derive_seed(self._seed, f"evaluation {purpose}"), Curves(), Timers())
        random = None if self._deterministic else generator(self._seed, f"evaluation actions {purpose}")
        while True:
            obs = collector.obs
            self._agent.open_episodes(collector.decoder.first)
            self._agent.note_scores(collector.returns)
            action = self._agent.choose_in(env, obs, random)
            for _ in range(self._agent.action_repeat):
                yield collector.step(action)

    def _bonus(self, step: Step) -> float | None:
        bonus = self._agent.bonus
        paid: NumpyArray | None = step.wrapped_bonus
        if bonus is not None:  # an episodic bonus has to remember, which only this copy does
            paid = to_numpy((bonus.observe if bonus.episodic else bonus.score)(step.transitions))
        return None if paid is None else float(paid.flat[0])
