"""Playing a run's policy: from a checkpoint, or now and then as it trains."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from explore.core.arrays import to_numpy
from explore.core.errors import InputError, integer
from explore.core.state import State
from explore_agents.core.agent import Agent
from explore_agents.core.checkpoint import BONUS, EnvState
from explore_agents.core.collector import Step
from explore_agents.core.environments import AnyVectorEnv, make_vector_env
from explore_agents.core.evaluation import evaluate_policy, play
from explore_agents.core.policy import Policy
from explore_agents.migrations import load_checkpoint
from explore_agents.runs.animation import Animation
from explore_agents.runs.building import agent_class
from explore_agents.runs.checkpoints import require_finite_policy
from explore_agents.runs.config import AGENTS, RunConfig
from explore_agents.runs.files import user_path
from explore_agents.runs.folder import RunFolder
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
    best: bool = False,
) -> dict[str, Any]:
    """The true scores of a run's newest whole checkpoint, as `explore eval` gives them. The run is not changed.

    Args:
        deterministic: take the best action, and do not sample as the agent does at the end of training.
        max_steps: an episode that has not ended by then counts as it stands.
        gif: a file for up to `gif_steps` steps of one more episode, with the bonus traced beneath.
        best: play the checkpoint that did best under `eval_every`.
    """
    episodes, seed = integer("episodes", episodes, high=10**7), integer("seed", seed, low=0)
    max_steps, gif_steps = integer("max_steps", max_steps), integer("gif_steps", gif_steps)
    config, path, saved = _read(run, best)
    register_classes(config.bonus_classes)
    changes: dict[str, Any] = {"device": device, "bonus": config.bonus, "bonus_options": config.bonus_options}
    agent = agent_class(config).from_checkpoint(
        {**saved, "normalizers": {}}, **changes, **config.agent_options
    )
    statistics = saved["normalizers"]
    if gif is not None:
        with closing(_envs(config, 1, statistics, render=True)) as env:
            _film(agent, env, min(gif_steps, max_steps), seed, deterministic).save(Path(gif))
    scores = _scores(agent, config, statistics, episodes, max_steps, seed=seed, deterministic=deterministic)
    return scores | {"steps": agent.steps, "checkpoint": str(path)}


def load_policy(
    path: str | os.PathLike[str], *, best: bool = False, device: str = "cpu", **settings: Any
) -> Policy:
    """The policy in a run folder, or in a file that a built-in or registered agent saved.

    Args:
        best: of a run, take the checkpoint that did best under `eval_every`, and not the newest.
        settings: whatever a file cannot hold, such as `network=`.
    """
    if user_path(path).is_dir():
        config, _, saved = _read(path, best)
        cls, settings = agent_class(config), config.agent_options | settings
    elif best:
        raise InputError(f"best=True needs a run's folder, not {path}.")
    else:
        saved, classes = load_checkpoint(path), {cls.__name__: cls for cls in AGENTS.values()}
        if saved["agent"] not in classes:
            raise InputError(
                f"That file holds {saved['agent']}. Register it, or use its load(path).get_policy()."
            )
        cls = classes[saved["agent"]]
    agent = cls.from_checkpoint(saved, device=device, bonus=None, **settings)
    return agent.checked(agent.get_policy())


def evaluate_in_training(agent: Agent, config: RunConfig) -> dict[str, Any]:
    """Every evaluation of a run meets the same episodes, which `explore eval` by default does not."""
    statistics = {name: state for name, state in agent.env_state.state_dict().items() if name != BONUS}
    seed = config.seed + 1_000_000
    return _scores(agent, config, statistics, config.eval_episodes, config.eval_max_steps, seed=seed)


def _read(run: str | os.PathLike[str], best: bool) -> tuple[RunConfig, Path, Mapping[str, Any]]:
    folder = RunFolder.existing(run)
    config, checkpoints = folder.read_config(), folder.checkpoints
    if not best:
        return config, *checkpoints.newest_whole(require_finite_policy)
    if not checkpoints.best.exists():
        raise InputError(f"{run} has no best checkpoint. A run keeps one if it is trained with eval_every.")
    return config, checkpoints.best, load_checkpoint(checkpoints.best)


def _scores(
    agent: Agent, config: RunConfig, statistics: State, episodes: int, max_steps: int, **settings: Any
) -> dict[str, Any]:
    with closing(_envs(config, min(episodes, agent.default_envs), statistics)) as env:
        policy = agent.checked(agent.policy_for(env))
        return evaluate_policy(
            policy, env, episodes, max_steps=max_steps, action_mask=agent.action_mask, **settings
        )


def _envs(config: RunConfig, count: int, statistics: State, *, render: bool = False) -> AnyVectorEnv:
    """Where the run's envs normalised observations or rewards, these do it by the same statistics."""
    env = make_vector_env(config.env, count, config.env_options, render=render)
    if any(statistics.values()):
        wrappers = EnvState(env)
        wrappers.load_state_dict(statistics)
        wrappers.freeze_statistics()
    return env


def _film(agent: Agent, env: AnyVectorEnv, steps: int, seed: int, deterministic: bool) -> Animation:
    single = env.unwrapped.envs[0]  # type: ignore[attr-defined]
    if single.render_mode != "rgb_array":
        raise InputError("A GIF needs an env that takes render_mode='rgb_array', and this one does not.")
    played = play(agent.checked(agent.policy_for(env)), env, seed, "film", deterministic, agent.action_mask)
    animation = Animation()
    for _, step in zip(range(steps), played, strict=False):
        picture = single.last_picture if step.done[0] else single.render()
        animation.add(picture, step.extrinsic_reward[0], _bonus(agent, step))
        if step.done[0]:
            break
    return animation


def _bonus(agent: Agent, step: Step) -> float | None:
    bonus, values = agent.bonus, step.wrapped_bonus
    if bonus is not None:  # an episodic bonus has to remember, which only this copy does
        values = to_numpy((bonus.observe if bonus.episodic else bonus.score)(step.transitions))
    return None if values is None else float(values.flat[0])
