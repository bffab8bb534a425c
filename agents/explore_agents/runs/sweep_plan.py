"""A sweep's config, the runs that it stands for, and sweep.json, which says what each folder holds."""

import copy
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field

from explore.bonuses.registry import is_formula, known_options
from explore.core.bonus import Bonus
from explore.core.errors import InputError, unknown
from explore.core.options import Count, Real, Whole
from explore_agents.core.checkpoint import code_references
from explore_agents.core.environments import complete_env_options
from explore_agents.core.settings import Options, Settings
from explore_agents.migrations import renamed_options
from explore_agents.runs.building import agent_class
from explore_agents.runs.config import (
    BONUS_KEYS,
    MAY_CHANGE,
    ConfigSource,
    RunConfig,
    folder_name,
    read_values,
    set_dotted,
)
from explore_agents.runs.folder import RunFolder, config_text, read_json, write_json
from explore_agents.runs.starting import init_folder
from explore_agents.runs.sweep_job import MANIFEST
from explore_agents.runs.trust import allow
from explore_agents.runs.user_code import (
    built_env_fingerprint,
    changed_code,
    reference_to,
    register_classes,
    registered_classes,
    users_names,
)

_INSTEAD = {"env": "envs", "bonus": "bonuses", "seed": "seeds"}
_OF_AN_ENV = ("bonuses", "seeds", "solved_at")
_MOST_RUNS = 100_000
_USUAL_FOLDER = "runs/sweep"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range | Mapping) else [value]


def _by_name(names: Any) -> Any:
    names = _listed(names)
    if isinstance(names, Mapping):
        return names
    names = [reference_to(name) for name in names]
    if not all(isinstance(name, str | None) for name in names):
        raise ValueError("Input should be a list of names, or 'name: {its config keys}' lines")
    return {"none" if name is None else name: {} for name in names}


def _values(values: Any) -> Any:
    if isinstance(values, Mapping):
        raise ValueError("Input should have a list under each dotted key, such as agent_options.gamma")
    return _listed(values)


def _seed_list(seeds: Any) -> Any:
    if seeds in (0, []):
        raise ValueError("Input should give at least one seed")
    if type(seeds) is int:
        seeds = range(seeds)
    if isinstance(seeds, range) and seeds[_MOST_RUNS:]:  # len() overflows on a huge one
        raise ValueError(f"Input should be at most {_MOST_RUNS:,} seeds")
    return seeds


Named = Annotated[dict[str, Options], BeforeValidator(_by_name), Field(min_length=1)]
Values = Annotated[list[Any], BeforeValidator(_values), Field(min_length=1)]
Seeds = Annotated[list[Whole], BeforeValidator(_seed_list), Field(min_length=1)]


class SweepConfig(Settings):
    """docs/sweeps.md describes each key."""

    version: Literal[1, 2, 3, 4, 5, 6, 7] = 7
    envs: Named
    bonuses: Named = Field(default_factory=lambda: _by_name("none"))
    options: dict[str, Values] = Field(default_factory=dict)
    seeds: Seeds = Field(default_factory=lambda: [0, 1, 2, 3, 4])
    solved_at: Real | None = None
    runs_per_gpu: Count = 4
    out: Annotated[str, BeforeValidator(lambda out: folder_name(out) or _USUAL_FOLDER)] = _USUAL_FOLDER


class Run(NamedTuple):
    env: str
    variant: str
    """The bonus's name, with the values of `options`."""
    solved_at: float | None
    config: RunConfig

    @property
    def folder(self) -> str:
        """Within the sweep's."""
        return f"{_slug(self.env)}/{_slug(self.variant)}/seed-{self.config.seed}"


def load_sweep(source: ConfigSource | None, overrides: Mapping[str, Any]) -> tuple[SweepConfig, list[Run]]:
    """The config and its runs, seed by seed. Every name in it is checked before any run starts."""
    shared = read_values(source)
    for dotted, value in overrides.items():
        for keys in _sections(shared):
            if any(str(key).split(".")[0] == dotted.split(".")[0] for key in keys):
                set_dotted(keys, dotted, _chosen(keys.get(dotted), value))
    for dotted, value in overrides.items():
        set_dotted(shared, dotted, _chosen(shared.get(dotted), value))
    for key in shared:
        if key in _INSTEAD:
            raise InputError(f"A sweep has {_INSTEAD[key]!r} in place of {key!r}.")
        if str(key).split(".")[0] not in (known := SweepConfig.model_fields | RunConfig.model_fields):
            raise unknown("sweep key", key, known.keys() - _INSTEAD)
    allow(shared)
    own = {key: shared.pop(key) for key in SweepConfig.model_fields if key in shared}
    sweep = SweepConfig.parse(own, "sweep key")
    envs = {name: _on_env(name, keys, sweep) for name, keys in sweep.envs.items()}
    size = sum(len(env.bonuses) * len(env.seeds) for env in envs.values())
    size *= math.prod(map(len, sweep.options.values()))
    if size > _MOST_RUNS:
        raise InputError(
            f"Envs × bonuses × options × seeds come to {size:,} runs, and a sweep may have {_MOST_RUNS:,}."
        )
    shared["version"] = sweep.version
    runs: dict[str, Run] = {}
    for run in itertools.chain(*(_runs_on(name, keys, sweep, shared) for name, keys in sweep.envs.items())):
        if (other := runs.setdefault(run.folder, run)) != run:
            raise InputError(
                f"{run.variant!r} on {run.env!r} and {other.variant!r} on {other.env!r} would share "
                f"the folder {run.folder}. Rename one."
            )
    seeds = {name: dict.fromkeys(env.seeds) for name, env in envs.items()}
    planned = [
        run._replace(config=run.config.model_copy(update={"seed": seed}))
        for seed in dict.fromkeys(itertools.chain(*seeds.values()))
        for run in runs.values()
        if seed in seeds[run.env]
    ]
    for config in (run.config for run in planned if run.config.init is not None):
        init_folder(config.init, config.seed)
    return sweep, planned


def _sections(keys: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The keys that each env and each bonus has of its own, which an override must also replace."""
    for named in (keys.get("envs"), keys.get("bonuses")):
        for own in list(named.values()) if isinstance(named, Mapping) else ():
            if isinstance(own, dict):
                yield own
                yield from _sections(own)


def _chosen(in_file: Any, value: Any) -> Any:
    """Names that replace a file's envs or bonuses keep what the file says of them."""
    are_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    if are_names and isinstance(in_file, Mapping):
        return {name: in_file.get(name) for name in value}
    return value


def _on_env(env: str, keys: Mapping[str, Any], sweep: SweepConfig) -> SweepConfig:
    own = {key: keys.get(key, getattr(sweep, key)) for key in _OF_AN_ENV}
    return SweepConfig.parse({"envs": env, **own}, f"key of {env}")


def _runs_on(
    env: str, keys: Mapping[str, Any], sweep: SweepConfig, shared: Mapping[str, Any]
) -> Iterator[Run]:
    here = _on_env(env, keys, sweep)
    env_keys = {"env": env} | {key: value for key, value in keys.items() if key not in _OF_AN_ENV}
    for bonus, bonus_keys in here.bonuses.items():
        bonus_keys = {"bonus": bonus} | sweep.bonuses.get(bonus, {}) | bonus_keys
        for values in itertools.product(*sweep.options.values()):
            options = dict(zip(sweep.options, values, strict=True))
            config = _merged({"threads": 1}, shared, env_keys, bonus_keys, options)
            if config.bonus == "none":  # one baseline serves every value of beta
                options = {key: options[key] for key in options if key.split(".")[0] not in BONUS_KEYS}
            variant = " ".join([bonus, *(f"{key.split('.')[-1]}={value}" for key, value in options.items())])
            yield Run(env, variant, here.solved_at, _checked(config))


def _merged(*layers: Mapping[str, Any]) -> RunConfig:
    """Later layers win, and sections of options are joined key by key."""
    values: dict[str, Any] = {}
    for key, value in itertools.chain(*(copy.deepcopy(dict(layer)).items() for layer in layers)):
        if key in ("seed", "seeds", "out"):
            raise InputError(
                f"{key!r} cannot be set here. Set 'out' at the top, and 'seeds' there or by env."
            )
        joins = key.endswith("_options") and isinstance(value, dict) and isinstance(values.get(key), dict)
        set_dotted(values, key, values[key] | value if joins else value)
    config = RunConfig.parse(values, "config key")
    if config.bonus == "none":
        return RunConfig.parse({key: values[key] for key in values.keys() - BONUS_KEYS}, "config key")
    return config


def _checked(config: RunConfig) -> RunConfig:
    agent = agent_class(config)
    complete_env_options(config.env, config.env_options)
    if config.device.startswith("cuda:"):
        raise InputError(
            "A sweep shares out the GPUs. Use device: cuda, and choose with CUDA_VISIBLE_DEVICES."
        )
    register_classes(config.bonus_classes)
    if config.bonus != "none":
        _check_names(config.bonus, config.bonus_options)
    config = config.model_copy(update={"bonus_classes": registered_classes(config.bonus)})
    own_agent = [] if agent.__module__.startswith("explore_agents.") else [config.agent]
    for name in [config.env, *users_names(config.bonus), *own_agent, *code_references(config.agent_options)]:
        home = config.bonus_classes.get(name, name)
        if home.startswith("__main__:") or (name != config.env and ":" not in home):
            raise InputError(
                f"Each run is a process of its own, which cannot import {name}. "
                "Define it at the top of a module other than the main script."
            )
    config_text(config)
    return config


def _check_names(bonus: str, options: Mapping[str, Any]) -> None:
    known = known_options(bonus)
    for option, value in options.items():
        if option not in known:
            raise unknown(f"{bonus} option", option, known)
        if is_formula(bonus) and option not in known_options(Bonus) and isinstance(value, Mapping):
            _check_names(option, value)


def _slug(label: str) -> str:
    spelt = label.lower().replace("+", " plus ").replace("*", " times ").replace("=-", "=minus ")
    return re.sub(r"[^\w.]+", "-", spelt).strip("-.")[:200] or "_"


_VERSION = 7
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
        if "agent_options" in entry.config:
            entry.config["agent_options"] = renamed_options(
                entry.config["agent_options"], manifest.version, entry.config.get("agent")
            )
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
        raise InputError(f"Since this sweep began, {changed} has changed.")


def _fingerprints(config: RunConfig) -> dict[str, str]:
    """Of the user's code, and of a policy that all seeds start from."""
    hashes = config.fingerprints() | built_env_fingerprint(config.env, config.env_options)
    if config.init is None or "{seed}" in config.init:
        return hashes
    newest = b"".join(path.read_bytes() for path in RunFolder.existing(config.init).checkpoints.paths()[:1])
    return hashes | {"init": hashlib.sha256(newest).hexdigest()[:16]}


def _entry(run: Run, code: Mapping[str, str]) -> dict[str, Any]:
    config = run.config.model_dump_json(exclude_defaults=True, exclude={*MAY_CHANGE, "bonus_classes"})
    return run._asdict() | {"config": json.loads(config), "code": code}


def _require_alike(variant: Path, begun: Mapping[str, Any], entry: Mapping[str, Any]) -> None:
    before, now = experiment(begun), experiment(entry)
    if changed := " and ".join(sorted(key for key in before | now if before.get(key) != now.get(key))):
        raise InputError(f"{variant} was run with another {changed}. {_REMEDY}")
    if changed := changed_code(begun["code"], entry["code"]):
        raise InputError(f"{variant} was run before {changed} changed. {_REMEDY}")
