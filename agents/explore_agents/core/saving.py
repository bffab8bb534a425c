"""Turning an agent into a checkpoint, and back. `Agent`'s methods say what each step is for."""

import warnings
from collections.abc import Container, Mapping
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import torch

from explore.core.errors import InputError
from explore.core.ring import Ring
from explore.core.state import State, is_plain, restore, snapshot
from explore.core.unlisted import Unlisted
from explore.logs.logger import Logger
from explore.recipe import BonusRecipe
from explore.reward import IntrinsicReward
from explore.spaces import Codec
from explore_agents.core import checkpoint
from explore_agents.core.checkpoint import INTRINSIC_KEY, SpacesOnly, rebuild_space, record_space
from explore_agents.core.env_state import BONUS, OBSERVATIONS, EnvState
from explore_agents.core.environments import AnyVectorEnv
from explore_agents.core.settings import AgentSettings

_OF_THE_BONUS = (INTRINSIC_KEY, "turns", "explorer")
"""The parts of a state that an agent loaded with another bonus or beta may lack, or start afresh."""


class Saveable(Protocol):
    """The part of `Agent` that is used here."""

    env: AnyVectorEnv
    env_state: EnvState
    intrinsic: IntrinsicReward | None
    logger: Logger
    observations: Codec
    seed: int
    settings: AgentSettings

    @property
    def steps(self) -> int: ...
    @property
    def can_learn(self) -> bool: ...
    @property
    def replay_buffers(self) -> dict[str, Ring]: ...
    def __init__(self, env: Any, **arguments: Any) -> None: ...
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
    def restore(self, saved: Mapping[str, Any]) -> None: ...
    def take_policy(self, saved: Mapping[str, Any]) -> None: ...
    def _saved_attributes(self) -> dict[str, str]: ...


AnAgent = TypeVar("AnAgent", bound=Saveable)


def checkpoint_of(
    agent: Saveable, unlisted: Unlisted, bonus: BonusRecipe | None, replay: bool
) -> dict[str, Any]:
    unlisted.require_saveable()
    settings = agent.settings.model_dump()
    recipe = {"seed": agent.seed} | {name: value for name, value in settings.items() if is_plain(value)}
    if agent.intrinsic is not None and bonus is not None:
        recipe |= agent.intrinsic.settings()
        record = bonus.record()
        if record["bonus"] is not None and not record["unsaved"]:
            recipe |= {"bonus": record["bonus"], "bonus_options": record["options"]}
    env_state = agent.env_state.state_dict()
    spaces = [record_space(agent.env.single_observation_space), record_space(agent.env.single_action_space)]
    return {
        "agent": type(agent).__name__,
        "recipe": recipe,
        "unsaved": [name for name in settings if name not in recipe],
        "spaces": snapshot(spaces),
        "state": agent.state_dict(),
        "logs": {
            name: {"start": ring.start, "end": ring.end, "pieces": list(ring.chunks()) if replay else []}
            for name, ring in agent.replay_buffers.items()
        },
        "wrappers": env_state.pop(BONUS),
        "normalizers": env_state,
        "unlisted": unlisted.saved(),
        "num_envs": agent.env.num_envs,
        **agent.logger.position(),
    }


def rebuilt(cls: type[AnAgent], saved: Mapping[str, Any], env: Any, changes: Mapping[str, Any]) -> AnAgent:
    checkpoint.require_loadable(saved, cls)
    arguments = checkpoint.arguments_for(saved, changes, has_env=env is not None)
    if env is None:
        env = SpacesOnly(*map(rebuild_space, restore(None, saved["spaces"])))
    agent = cls(env, **arguments)
    if "bonus" in changes and not agent.env_state.count(BONUS):
        saved = {**saved, "wrappers": []}
    lacks_rows = any(log["end"] > log["start"] and not log["pieces"] for log in saved["logs"].values())
    if agent.replay_buffers and lacks_rows:
        warnings.warn("This checkpoint is apart from its run's replay, so it starts with none.", stacklevel=1)
    agent.restore(saved)
    return agent


def restore_all(agent: Saveable, unlisted: Unlisted, saved: Mapping[str, Any]) -> None:
    state = dict(saved["state"])
    if saved["agent"] != type(agent).__name__:  # what a subclass adds starts afresh
        state = agent.state_dict() | state
    for key, path in agent._saved_attributes().items():
        if key in _OF_THE_BONUS and (getattr(agent, path) is None or state.get(key) is None):
            state[key] = snapshot(getattr(agent, path))
    try:
        agent.load_state_dict(state)
        for name, ring in agent.replay_buffers.items():
            ring.refill(saved["logs"][name]["start"], saved["logs"][name]["pieces"])
        _load_unlisted(agent, unlisted, saved)
    except RuntimeError as error:
        raise InputError(f"The saved agent does not fit this env or these settings: {error}") from error
    agent.logger.resume_from(agent.steps, saved)
    agent.env_state.resume(checkpoint.env_state_of(saved))
    agent.env_state.require(*[OBSERVATIONS] * agent.can_learn)


def start_from(agent: Saveable, saved: Mapping[str, Any]) -> None:
    checkpoint.require_loadable(saved, type(agent))
    checkpoint.require_same_shapes(saved, agent.observations, agent.env.single_action_space)
    try:
        agent.take_policy(saved)
    except (RuntimeError, LookupError) as error:
        raise InputError(f"The policy of init does not fit this env or these settings: {error}") from error
    statistics = saved["normalizers"].get(OBSERVATIONS)
    if statistics == [] and agent.env_state.count(OBSERVATIONS):
        raise InputError("The policy of init was trained without NormalizeObservation, which this env has.")
    agent.env_state.resume({OBSERVATIONS: statistics} if statistics else {})
    agent.env_state.require(OBSERVATIONS)


def restore_additions(
    agent: Saveable, unlisted: Unlisted, saved: Mapping[str, Any], common: Container[str]
) -> None:
    paths = agent._saved_attributes()
    own = [key for key in paths if key not in common and not _is_of_training(attrgetter(paths[key])(agent))]
    agent.load_state_dict(
        agent.state_dict() | {key: saved["state"][key] for key in own if key in saved["state"]}
    )
    _load_unlisted(agent, unlisted, saved, skip=_is_of_training)


def _load_unlisted(agent: Saveable, unlisted: Unlisted, saved: Mapping[str, Any], **choices: Any) -> None:
    settings = agent.settings.model_dump()
    is_alike = all(settings[name] == value for name, value in saved["recipe"].items() if name in settings)
    envs = saved.get("num_envs", 0), agent.env.num_envs
    unlisted.load(saved.get("unlisted", {}), as_built=is_alike, envs=envs, **choices)


def _is_of_training(part: Any) -> bool:
    return isinstance(part, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler)
