"""sweep.json: which run each folder of a sweep holds, and its names in reports."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from explore.core.errors import InputError
from explore_agents.compat.settings import with_new_names
from explore_agents.runs.config import MAY_CHANGE, RunConfig
from explore_agents.runs.folder import RunFolder, read_json, write_json
from explore_agents.runs.sweeps.attempt import MANIFEST
from explore_agents.runs.sweeps.plan import Run
from explore_agents.runs.user_code import changed_code, fingerprints, register_classes

_VERSION = 3
_REMEDY = "Delete that folder, give this variant another name, or choose another --out."


class _Entry(BaseModel):
    env: str
    variant: str
    solved_at: float | None
    config: dict[str, Any]
    code: dict[str, str] = {}


class _Version(BaseModel):
    version: int


class _Manifest(_Version):
    runs: dict[str, _Entry]


def read_manifest(sweep: Path) -> dict[str, dict[str, Any]]:
    """The entry of each run, by its folder."""
    path = sweep / MANIFEST
    if (header := read_json(path, _Version)) is not None and header.version > _VERSION:
        raise InputError(f"{path} has version {header.version}, and this release reads up to {_VERSION}.")
    manifest = read_json(path, _Manifest) or _Manifest(version=_VERSION, runs={})
    for entry in manifest.runs.values() if manifest.version < _VERSION else ():
        entry.config.setdefault("version", manifest.version)
        if manifest.version == 1 and "agent_options" in entry.config:
            entry.config["agent_options"] = with_new_names(entry.config["agent_options"])
    return {folder: entry.model_dump() for folder, entry in manifest.runs.items()}


def experiment(entry: Mapping[str, Any]) -> dict[str, Any]:
    """What all seeds of an entry's variant must have in common."""
    return {key: value for key, value in entry["config"].items() if key != "seed"}


def add_to_manifest(sweep: Path, runs: Sequence[Run]) -> list[Run]:
    """Refuses a variant whose folder holds another experiment, which would otherwise pass for seeds of it.

    Returns the runs as they are to be trained: a variant that began in an older format gets its
    new seeds in that.
    """
    earlier = {
        folder: entry for folder, entry in read_manifest(sweep).items() if RunFolder(sweep / folder).is_run
    }
    begun = {Path(folder).parent: entry for folder, entry in earlier.items()}
    variants = {Path(run.folder).parent: run.config for run in runs}
    hashes = {variant: _fingerprints(config) for variant, config in variants.items()}
    entries, planned = {}, []
    for run in runs:
        variant = Path(run.folder).parent
        if variant in begun and (version := begun[variant]["config"].get("version")):
            run = run._replace(config=run.config.model_copy(update={"version": version}))
        entries[run.folder] = _entry(run, hashes[variant])
        _require_alike(sweep / variant, begun.get(variant, entries[run.folder]), entries[run.folder])
        planned.append(run)
    others = {folder: entry for folder, entry in earlier.items() if folder not in entries}
    write_json(sweep / MANIFEST, {"version": _VERSION, "runs": entries | others})
    return planned


def require_same_code(folder: Path, config: RunConfig) -> None:
    """A run imports the user's code when its turn comes, which may be hours after its sweep began."""
    sweep = folder.parents[2]
    register_classes(config.bonus_classes)
    entry = read_manifest(sweep)[folder.relative_to(sweep).as_posix()]
    if changed := changed_code(entry["code"], _fingerprints(config)):
        raise InputError(f"The code of {changed} has changed since this sweep began.")


def _entry(run: Run, code: Mapping[str, str]) -> dict[str, Any]:
    config = json.loads(
        run.config.model_dump_json(exclude_defaults=True, exclude={*MAY_CHANGE, "bonus_classes"})
    )
    return {
        "env": run.env,
        "variant": run.variant,
        "solved_at": run.solved_at,
        "config": config,
        "code": code,
    }


def _fingerprints(config: RunConfig) -> dict[str, str]:
    return fingerprints(config.bonus, config.bonus_options, config.agent_options, {"agent": config.agent})


def _require_alike(variant: Path, begun: Mapping[str, Any], entry: Mapping[str, Any]) -> None:
    before, now = experiment(begun), experiment(entry)
    if changed := " and ".join(sorted(key for key in before | now if before.get(key) != now.get(key))):
        raise InputError(f"{variant} was run with another {changed}. {_REMEDY}")
    if changed := changed_code(begun["code"], entry["code"]):
        raise InputError(f"{variant} was run before the code of {changed} changed. {_REMEDY}")
