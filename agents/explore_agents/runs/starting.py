"""The config of a new run: what the user gave, and what it takes over from the run named by `init`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explore.core.state import State
from explore_agents.runs.config import (
    ConfigSource,
    RunConfig,
    agent_name,
    find_agent,
    folder_name,
    merged_values,
    parse_config,
)
from explore_agents.runs.files import config_path
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.trust import allow, require_trust


def new_config(source: ConfigSource | None, overrides: Mapping[str, Any]) -> RunConfig:
    """Giving a config allows the code that it names, unless it is a run's own config.yaml."""
    values = merged_values(source, overrides)
    file = None if source is None or isinstance(source, Mapping) else config_path(source)
    if file is not None and file.name == "config.yaml" and _is_written_by_a_run(file, values):
        allow(overrides)
        require_trust(values, file.parent)
    else:
        allow(values)
    return parse_config(_with_inherited(values) if folder_name(values.get("init")) else values)


def init_folder(init: Any, seed: Any) -> RunFolder:
    return RunFolder.existing(str(folder_name(init)).replace("{seed}", str(seed)))


def init_checkpoint(config: RunConfig) -> State:
    return init_folder(config.init, config.seed).playable()[2]


def _is_written_by_a_run(file: Path, values: Mapping[str, Any]) -> bool:
    beside = ("checkpoints", "summary.json", "events.out.*")
    return values.keys() >= {"version", "checkpoint_seconds"} or any(
        any(file.parent.glob(each)) for each in beside
    )


def _with_inherited(values: dict[str, Any]) -> dict[str, Any]:
    """The env and the agent, unless they are given, and the settings that the policy's weights depend on."""
    folder = init_folder(values["init"], values.get("seed", 0))
    earlier = folder.read_config()
    inherited: dict[str, Any] = {} if "agent" in values else {"agent": earlier.agent}
    if "env" not in values:
        inherited |= {
            "env": earlier.env,
            "env_options": earlier.env_options | (values.get("env_options") or {}),
        }
    require_trust(inherited, folder.path)
    if agent_name(values.get("agent", earlier.agent)) == earlier.agent:
        own = values.get("agent_options") or {}
        names = find_agent(earlier.agent).policy_settings() & earlier.agent_options.keys() - set(own)
        options = {name: earlier.agent_options[name] for name in names}
        require_trust(options, folder.path)
        inherited["agent_options"] = options | own
    return values | inherited | {"init": str(folder.path)}


def trust(run: str | os.PathLike[str]) -> list[str]:
    """Allow the code that a run's config names, from now on, as `explore trust` does. Returns its references."""
    folder = RunFolder.existing(run)
    return allow(folder.read_config().model_dump(), must_record=True)
