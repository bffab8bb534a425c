"""sweep.json: which run each folder of a sweep holds, and its names in reports."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from explore.errors import InputError
from explore_agents.runs.config import MAY_CHANGE
from explore_agents.runs.folder import RunFolder, read_json, write_json
from explore_agents.runs.sweeps.attempt import MANIFEST
from explore_agents.runs.sweeps.plan import Run

_VERSION = 1


def read_manifest(sweep: Path) -> dict[str, dict[str, Any]]:
    """The entry of each run, by its folder."""
    manifest = read_json(sweep / MANIFEST) or {"version": _VERSION, "runs": {}}
    if manifest.get("version") != _VERSION:
        raise InputError(
            f"{sweep / MANIFEST} has version {manifest.get('version')}, and this release reads {_VERSION}."
        )
    return dict(manifest["runs"])


def add_to_manifest(sweep: Path, runs: Sequence[Run]) -> None:
    """Refuses a run whose folder holds another experiment, which would otherwise pass for this one."""
    entries = read_manifest(sweep)
    for run in runs:
        config = json.loads(run.config.model_dump_json(exclude_defaults=True, exclude=set(MAY_CHANGE)))
        if RunFolder(sweep / run.folder).is_run:
            before = entries.get(run.folder, {}).get("config", {})
            if changed := sorted(key for key in before | config if before.get(key) != config.get(key)):
                raise InputError(
                    f"{sweep / run.folder} was run with another {' and '.join(changed)}. "
                    "Choose another --out, or give this variant another name."
                )
        entries[run.folder] = {
            "env": run.env,
            "variant": run.variant,
            "solved_at": run.solved_at,
            "config": config,
        }
    write_json(sweep / MANIFEST, {"version": _VERSION, "runs": entries})
