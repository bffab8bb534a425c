"""A config's probes, as observations."""

from typing import Any

import numpy as np

import explore_envs
from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore_agents.core.environments import complete_env_options, resolve_env_name
from explore_agents.runs.config import RunConfig
from explore_agents.runs.files import user_path


def own_probes(config: RunConfig) -> dict[str, Any]:
    """Each is written out in the config, or is the path of a .npy file."""
    return {
        name: read_probe_file(name, source) if isinstance(source, str) else source
        for name, source in config.probes.items()
    }


def ready_probes(config: RunConfig) -> dict[str, NumpyArray]:
    """The probes that come with the config's env."""
    if not explore_envs.is_atari(resolve_env_name(config.env)):
        return {}
    options = complete_env_options(config.env, config.env_options)
    protocol = {key: value for key, value in options.items() if key not in ("ram", "threads")}
    return explore_envs.probes(resolve_env_name(config.env), **protocol)


def read_probe_file(name: str, path: str) -> NumpyArray:
    try:
        return np.array(np.lib.format.open_memmap(user_path(path), mode="r"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The probe {name!r} must be an observation or a .npy file of some: {error}"
        ) from None
