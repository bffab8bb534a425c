"""Playing a run's policy: from a checkpoint, or now and then as it trains."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from explore.core.arrays import to_numpy
from explore.core.errors import InputError, integer
from explore.core.seeding import derive_seed
from explore.steps.envs import sub_envs
from explore_agents.core.agent import Agent
from explore_agents.core.collector import Step
from explore_agents.core.env_state import EnvState
from explore_agents.core.environments import AnyVectorEnv, make_vector_env
from explore_agents.core.evaluation import collector_for, evaluate_policy, play
from explore_agents.core.policy import NormalizedPolicy, Policy
from explore_agents.migrations import load_checkpoint
from explore_agents.runs.animation import Animation
from explore_agents.runs.building import agent_class
from explore_agents.runs.config import AGENTS, RunConfig
from explore_agents.runs.files import user_path
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.terminal import say
from explore_agents.runs.trust import require_trust
from explore_agents.runs.user_code import changed_code, register_classes


def evaluate(
    run: str | os.PathLike[str],
    episodes: int = 30,
    *,
    seed: int = 0,
    deterministic: bool = False,
    max_steps: int | None = None,
    device: str = "auto",
    gif: str | os.PathLike[str] | None = None,
    gif_steps: int = 1000,
    best: bool = False,
) -> dict[str, Any]:
    """The true scores of a run's newest whole checkpoint, as `explore eval` gives them. The run is not changed.

    Args:
        deterministic: take the best action, and do not sample as the agent does at the end of training.
        max_steps: an episode that has not ended by then counts as it stands. By default, the env's own
            limit, or 200,000 if that is more.
        gif: a .gif or .mp4 file for up to `gif_steps` steps of one more episode, with the bonus traced beneath.
        best: play the checkpoint that did best under `eval_every`.
    """
    episodes, seed = integer("episodes", episodes, high=10**7), integer("seed", seed, low=0)
    gif_steps = integer("gif_steps", gif_steps)
    max_steps = None if max_steps is None else integer("max_steps", max_steps)
    animation = None if gif is None else Animation(user_path(gif))
    config, path, agent = opened(run, best, whole=True, device=device)
    if animation is not None:
        with closing(make_vector_env(config.env, 1, config.env_options, render=True)) as env:
            _film(animation, agent, env, min(gif_steps, max_steps or gif_steps), seed, deterministic)
    scores = _scores(agent, config, episodes, seed, max_steps=max_steps, deterministic=deterministic)
    return scores | {"steps": agent.steps, "checkpoint": str(path)}


def load_policy(
    path: str | os.PathLike[str], *, best: bool = False, device: str = "cpu", env: Any = None, **settings: Any
) -> Policy:
    """The policy in a run folder, or in a file that a built-in or registered agent saved.

    Args:
        best: of a run, take the checkpoint that did best under `eval_every`, and not the newest.
        env: the env that you will play it in, if that has `NormalizeObservation`. It gets the saved statistics.
        settings: whatever a file cannot hold, such as `network=`.
    """
    if user_path(path).is_dir():
        agent = opened(path, best, device=device, **settings)[2]
    elif best:
        raise InputError(f"best=True needs a run's folder, not {path}.")
    else:
        saved, classes = load_checkpoint(path), {cls.__name__: cls for cls in AGENTS.values()}
        if saved["agent"] not in classes:
            raise InputError(
                f"That file holds {saved['agent']}. Register it, or use its load(path).get_policy()."
            )
        agent = classes[saved["agent"]].from_checkpoint(saved, device=device, bonus=None, **settings)
    policy = agent.checked(agent.get_policy())
    if env is not None and isinstance(policy, NormalizedPolicy):
        EnvState(env).normalize_by(policy.statistics)
        policy.has_env = True
    return policy


def evaluate_in_training(agent: Agent, config: RunConfig) -> dict[str, Any]:
    """Every evaluation of a run meets the same episodes, which `explore eval` by default does not."""
    return _scores(
        agent, config, config.eval_episodes, config.seed + 1_000_000, max_steps=config.eval_max_steps
    )


def opened(
    run: str | os.PathLike[str], best: bool, *, whole: bool = False, **changes: Any
) -> tuple[RunConfig, Path, Agent]:
    """A run's config, checkpoint and agent, with no env. If `whole`, it has its bonus and its env may be made."""
    folder = RunFolder.existing(run)
    config, path, saved = folder.playable(best=best)
    options = {name: value for name, value in config.agent_options.items() if name not in changes}
    require_trust(config.model_dump() if whole else {"agent": config.agent, "options": options}, folder.path)
    options["bonus"] = None
    if whole:
        register_classes(config.bonus_classes)
        options |= {"bonus": config.bonus, "bonus_options": config.bonus_options}
        if changed := changed_code(saved.get("code", {}), config.fingerprints()):
            say(f"Since this checkpoint was trained, {changed} has changed.")
    return config, path, agent_class(config).from_checkpoint(saved, **options | changes)


def _scores(agent: Agent, config: RunConfig, episodes: int, seed: int, **settings: Any) -> dict[str, Any]:
    count, env_seed = min(episodes, agent.default_envs), derive_seed(seed, "evaluation")
    with closing(make_vector_env(config.env, count, config.env_options, seed=env_seed)) as env:
        policy = agent.checked(agent.policy_for(env))
        return evaluate_policy(policy, env, episodes, seed=seed, action_mask=agent.action_mask, **settings)


def _film(
    animation: Animation, agent: Agent, env: AnyVectorEnv, steps: int, seed: int, deterministic: bool
) -> None:
    single = next(iter(sub_envs(env)), None)
    if single is None or single.render_mode != "rgb_array":
        raise InputError(
            "A film needs a single env that takes render_mode='rgb_array', and this one does not."
        )
    policy, collector = (
        agent.checked(agent.policy_for(env)),
        collector_for(env, seed, "film", agent.action_mask),
    )
    with closing(play(policy, collector, None if deterministic else seed, "film")) as played:
        for _, step in zip(range(steps), played, strict=False):
            picture = getattr(single, "last_picture", None) if step.done[0] else None
            score = np.nan_to_num(step.game_score[0], nan=collector.games.so_far[0])
            animation.add(single.render() if picture is None else picture, score, _bonus(agent, step))
            if step.done[0]:
                break
    animation.save()


def _bonus(agent: Agent, step: Step) -> float | None:
    bonus, values = agent.bonus, step.wrapped_bonus
    if bonus is not None:  # an episodic bonus has to remember, which only this copy does
        values = to_numpy((bonus.observe if bonus.episodic else bonus.score)(step.transitions))
    return None if values is None else float(values.flat[0])
