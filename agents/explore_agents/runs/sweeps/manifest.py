"""sweep.json: which run each folder of a sweep holds, and its names in reports."""

import json
from collections.abc import Mapping, Sequence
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


def experiment(entry: Mapping[str, Any]) -> dict[str, Any]:
    """What all seeds of an entry's variant must have in common."""
    return {key: value for key, value in entry["config"].items() if key != "seed"}


def add_to_manifest(sweep: Path, runs: Sequence[Run]) -> None:
    """Refuses a variant whose folder holds another experiment, which would otherwise pass for seeds of it."""
    earlier = {
        folder: entry for folder, entry in read_manifest(sweep).items() if RunFolder(sweep / folder).is_run
    }
    begun, entries = {Path(folder).parent: experiment(entry) for folder, entry in earlier.items()}, {}
    for run in runs:
        config = json.loads(run.config.model_dump_json(exclude_defaults=True, exclude=set(MAY_CHANGE)))
        entry = {"env": run.env, "variant": run.variant, "solved_at": run.solved_at, "config": config}
        variant, now = Path(run.folder).parent, experiment(entry)
        before = begun.get(variant, now)
        if changed := sorted(key for key in before | now if before.get(key) != now.get(key)):
            raise InputError(
                f"{sweep / variant} was run with another {' and '.join(changed)}. "
                "Delete that folder, give this variant another name, or choose another --out."
            )
        entries[run.folder] = entry
    others = {folder: entry for folder, entry in earlier.items() if folder not in entries}
    write_json(sweep / MANIFEST, {"version": _VERSION, "runs": entries | others})
