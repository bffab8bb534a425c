"""Vector envs for the agents, from an id, a function or a single env."""

import dataclasses
import difflib
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import explore_envs
from explore.core.arrays import map_tree, to_tensor
from explore.core.errors import InputError, flag, unknown
from explore.core.imports import import_object
from explore.steps.envs import as_vector_env, is_batched
from explore.steps.infos import final_observations
from explore.steps.values import Form, device_of, fitted_value, read_reset, read_step

AnyVectorEnv = VectorEnv[Any, Any, Any]

_SINGLE_GAME_OPTIONS = {"observe": "frames", "diagonals": True}
"""What `AtariGame` can change and the native env cannot."""


def make_vector_env(
    name: str, num_envs: int, options: Mapping[str, Any], *, seed: int = 0, render: bool = False
) -> AnyVectorEnv:
    """`num_envs` copies of a Gymnasium id, a "module:id" or a "module:callable", able to `render` if asked.

    What makes a batched env is given `num_envs` and `seed` if it takes them. Otherwise it has its own size.
    """
    name, options = resolve_env_name(name), complete_env_options(name, options)
    make: Callable[..., Any]
    try:
        if explore_envs.is_atari(name):
            usual = all(options[option] == value for option, value in _SINGLE_GAME_OPTIONS.items())
            if not flag("ram", options.pop("ram")) and usual and not render:
                options = {key: value for key, value in options.items() if key not in _SINGLE_GAME_OPTIONS}
                return explore_envs.show_room(explore_envs.make_atari(name, num_envs, **options))
            options.pop("threads", None)
            make = functools.partial(explore_envs.AtariGame, name)
        elif name not in gymnasium.registry:
            make = import_object(name)
        elif gymnasium.registry[name].entry_point is None:
            return agent_env(gymnasium.make_vec(name, num_envs, **options))
        else:
            make = functools.partial(gymnasium.make, name)
        if render and _renders(name):
            options["render_mode"] = "rgb_array"
        needed, optional = _batch_keywords(name, {"num_envs": num_envs, "seed": seed % 2**31})
        first = make(**needed | options)
        if is_batched(first):
            if optional.keys() - options.keys():
                as_vector_env(first).close()
                first = make(**needed | optional | options)
            return as_vector_env(first)
        envs = [first, *(make(**needed | options) for _ in range(num_envs - 1))]
    except (TypeError, ValueError, LookupError, gymnasium.error.Error) as error:
        cause = repr(error) if isinstance(error, LookupError) else error
        raise InputError(f"Cannot make {name}: {cause}") from error
    if not isinstance(first, gymnasium.Env):
        raise InputError(f"{name} must return a gymnasium.Env or a batched env, not {first!r}.")
    return vectorise(*map(explore_envs.show_grid_cell, envs))


def _batch_keywords(name: str, values: dict[str, int]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `values` that an env's maker needs, and those that it may take. A single env may mean otherwise."""
    spec = gymnasium.registry.get(name)
    maker: Any = import_object(name) if spec is None else spec.entry_point
    parameters = inspect.signature(load_env_creator(maker) if isinstance(maker, str) else maker).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    # Any `**kwargs` may be for the sub-envs, which take no seed. envpool can be seeded in no other way.
    unnamed = [] if not takes_any else ["num_envs", "seed"] if name.startswith("envpool") else ["num_envs"]
    taken = {key: value for key, value in values.items() if key in parameters or key in unnamed}
    needed = {key for key, each in parameters.items() if each.default is each.empty and spec is None}
    optional = {key: value for key, value in taken.items() if key not in needed}
    return {key: taken[key] for key in taken.keys() & needed}, optional


def _renders(name: str) -> bool:
    spec = gymnasium.registry.get(name)
    return "render_mode" in (_keywords(spec.entry_point if spec else import_object(name)) or {"render_mode"})


def agent_env(env: object) -> AnyVectorEnv:
    """What an agent was given, as a vector env."""
    if hasattr(env, "step_wait") and hasattr(env, "env_method"):
        raise InputError(
            "Agents take a Gymnasium env, not an SB3 VecEnv. Give that to an SB3 model, and use attach."
        )
    if is_batched(env):
        return as_vector_env(env)
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"env must be a gymnasium Env or VectorEnv, or another env with num_envs, not {env!r}."
        )
    return vectorise(env)


def vectorise(*envs: gymnasium.Env[Any, Any]) -> AnyVectorEnv:
    makers = [functools.partial(_SubEnv, env) for env in envs]
    return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)


def step_while(env: AnyVectorEnv, action: Any, work: Callable[[], object]) -> Any:
    """`env.step(action)`, with `work()` done while ale-py's threads emulate. Any other env waits for it."""
    native = env.unwrapped
    if type(native) is not AtariVectorEnv:
        work()
        return env.step(action)

    def step_once(actions: Any) -> Any:
        del native.step
        native.send(actions)
        try:
            work()
        finally:
            result = native.recv()
        return result

    # Wrappers have no send and recv, so the work goes beneath them all. It ends before any sees the step.
    vars(native)["step"] = step_once
    try:
        return env.step(action)
    finally:
        vars(native).pop("step", None)


def resolve_env_name(name: str) -> str:
    """A registered id, with its module imported, or a reference to a callable."""
    module, _, env_id = name.rpartition(":")
    if not module and name.startswith(("MiniGrid-", "BabyAI-")):
        module = "minigrid"
    if module:
        try:
            importlib.import_module(module)
        except (ModuleNotFoundError, TypeError) as error:
            raise InputError(f"Cannot import {module!r} for the env {name!r}: {error}.") from error
    if env_id in gymnasium.registry:
        return env_id
    if ":" in name and env_id.replace(".", "_").isidentifier():
        import_object(name)
        return name
    ids = {known.lower(): known for known in gymnasium.registry}
    nearest = [ids[match] for match in difflib.get_close_matches(env_id.lower(), ids, cutoff=0.5)]
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    raise InputError(
        f"Unknown env {name!r}.{hint} Choices: any Gymnasium id (such as CartPole-v1, ALE/Freeway-v5 or "
        "explore/DeepSea-v0), module:id, or module:callable."
    )


def complete_env_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, checked, and with the whole protocol written out for an Atari game."""
    name = resolve_env_name(name)
    spec = gymnasium.registry.get(name)
    defaults = {}
    if spec is not None and explore_envs.is_atari(name):
        # Older ids promise their own stickiness, such as none for NoFrameskip-v4.
        protocol = explore_envs.AtariProtocol(sticky_actions=spec.kwargs["repeat_action_probability"])
        defaults = {**dataclasses.asdict(protocol), "ram": False, **_SINGLE_GAME_OPTIONS}
        known: set[str] | None = {*defaults, "threads"}
    elif spec is not None:
        known = _keywords(spec.entry_point or spec.vector_entry_point, also="max_episode_steps")
    else:
        known = _keywords(import_object(name))
    for option in options:
        if known is not None and option not in known:
            raise unknown(f"{name} option", option, known)
    return {**defaults, **options}


def _keywords(creator: Callable[..., Any] | str | None, also: str | None = None) -> set[str] | None:
    """The keywords that an env's constructor takes; None if it takes any."""
    try:
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
    except (ImportError, gymnasium.error.Error) as error:
        raise InputError(f"Cannot load {creator}: {error}") from error
    if not callable(creator):
        raise InputError(f"An env is made by a class or a function, not {creator!r}.")
    parameters = inspect.signature(creator).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return {*parameters, also} if also else set(parameters)


class _SubEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives a `SyncVectorEnv` the exact shapes and types that it needs.

    A last observation is a copy: that env resets before it copies, so a reused array would lose it.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.last_picture: Any = None
        """How the latest episode ended, if the env renders."""
        self._device: torch.device | None = None
        self._form = Form(env.observation_space)

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = read_reset(self.env.reset(**keywords))
        self._device = device_of(obs)
        return self._fitted(obs), info or {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._device is not None:
            action = map_tree(lambda part: to_tensor(np.array(part), self._device), action)
        result = self.env.step(action)
        if self._form.is_plain_step(result) and not (result[2] or result[3]):
            return result
        outcome = read_step(result, 1)
        obs, info = self._fitted(outcome.obs), outcome.info or {}
        if outcome.done[0]:
            self.last_picture = self.render() if self.render_mode == "rgb_array" else None
            if (final := final_observations(info)) is not None:  # it has reset itself
                info = {key: value for key, value in info.items() if value is not final}
                with suppress(InputError):
                    obs = self._fitted(final)
        return obs, outcome.reward[0], outcome.terminated[0], bool(result[3]), info

    def _fitted(self, obs: Any) -> Any:
        return fitted_value(obs, self.observation_space, "The env's observation")
