"""From a config to an agent, and back."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import explore_envs
from explore.bonuses.registry import applicable, complete_options
from explore.core.errors import InputError, unknown
from explore.core.seeding import derive_seed
from explore.spaces import Codec
from explore_agents.core.agent import Agent
from explore_agents.core.deep import torch_threads
from explore_agents.core.distributed import AcrossRanks
from explore_agents.core.environments import complete_env_options, make_vector_env, resolve_env_name
from explore_agents.core.memory import explaining_lack_of_memory
from explore_agents.runs.config import RunConfig, find_agent
from explore_agents.runs.files import read_probe_file
from explore_agents.runs.user_code import register_classes, registered_classes


def agent_class(config: RunConfig) -> type[Agent]:
    """The config's agent, if it has every option that the config names."""
    cls = find_agent(config.agent)
    for option in config.agent_options:
        if option not in cls.settings_class.model_fields:
            raise unknown(f"{cls.__name__} option", option, cls.settings_class.model_fields)
    return cls


@contextmanager
def built_agent(config: RunConfig, log_dir: Path | None, ranks: int = 1) -> Iterator[Agent]:
    """The config's agent on its envs, which are closed afterwards."""
    cls = agent_class(config)
    register_classes(config.bonus_classes)
    num_envs = config.num_envs or -(-cls.default_envs // ranks) * ranks
    if num_envs % ranks:
        raise InputError(
            f"num_envs is the total over all ranks, and {ranks} ranks cannot share {num_envs} evenly."
        )
    with ExitStack() as stack:
        stack.enter_context(explaining_lack_of_memory())
        env_options = config.env_options
        if config.threads is not None:
            stack.enter_context(torch_threads(config.threads))
            if explore_envs.is_atari(resolve_env_name(config.env)):
                env_options = {"threads": config.threads, **env_options}
        seed = derive_seed(config.seed, f"envs of rank {os.environ.get('RANK', 0)}")
        env = stack.enter_context(
            closing(make_vector_env(config.env, num_envs // ranks, env_options, seed=seed))
        )
        if config.num_envs not in (None, env.num_envs * ranks):
            raise InputError(
                f"{config.env} makes {env.num_envs} envs, and num_envs is {config.num_envs}. Leave that out, or "
                "give the function an argument num_envs."
            )
        probes = {
            name: read_probe_file(name, source) if isinstance(source, str) else source
            for name, source in config.probes.items()
        }
        agent = cls(
            AcrossRanks(env) if ranks > 1 else env,
            config.bonus,
            config.beta,
            config.seed,
            config.device,
            log_dir,
            normalize=config.normalize,
            bonus_options=config.bonus_options,
            probes=probes,
            **config.agent_options,
        )
        if agent.intrinsic is not None and agent.intrinsic.bonus.counts_states:
            agent.intrinsic.log.probes.add(_ready_probes(config))
        try:
            yield agent
        finally:
            agent.logger.flush()


def _ready_probes(config: RunConfig) -> dict[str, Any]:
    """The probes that come with the config's env."""
    if not explore_envs.is_atari(resolve_env_name(config.env)):
        return {}
    options = complete_env_options(config.env, config.env_options)
    protocol = {key: value for key, value in options.items() if key not in ("ram", "threads")}
    return explore_envs.probes(resolve_env_name(config.env), **protocol)


def uses_a_gpu(config: RunConfig) -> bool:
    """Whether the run would take a GPU if it found one. Under "auto", that depends on the env's observations."""
    if config.device != "auto":
        return config.device != "cpu"
    try:
        with closing(make_vector_env(config.env, 1, config.env_options)) as env:
            observations = Codec(env.single_observation_space, warn=False, **config.seen_as())
    except Exception:  # the run reports this itself, unless its own machine can make the env
        return True
    return agent_class(config).suits_a_gpu(observations, config.agent_options)


def completed(config: RunConfig, agent: Agent) -> RunConfig:
    """`config` with every default written out, so that it still gives this run if defaults change."""
    filled: dict[str, Any] = {
        "env_options": complete_env_options(config.env, config.env_options),
        "num_envs": agent.env.num_envs,
        "agent_options": agent.settings.model_dump(),
    }
    if agent.intrinsic is not None:
        given = applicable(config.bonus, agent.bonus_defaults(config.bonus)) | config.bonus_options
        filled |= {
            "bonus_options": complete_options(config.bonus, agent.intrinsic.bonus, given),
            "bonus_classes": registered_classes(config.bonus),
            "beta": agent.intrinsic.settings()["beta"],
            "normalize": agent.intrinsic.normalize,
        }
    return config.model_copy(update=filled)
