"""Run folders, read and grouped by env and variant, and statistics over their seeds (Agarwal et al. 2021)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError
from explore_agents.runs.config import MAY_CHANGE, RunConfig
from explore_agents.runs.files import user_path
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.plots import read_curves
from explore_agents.runs.sweep_job import warnings_of
from explore_agents.runs.sweep_plan import experiment, read_manifest
from explore_agents.runs.terminal import say

_RUN_LENGTH = {"steps", "stop_at_return"}
_NOT_A_VARIANT = {"env", "env_options", "seed", "out", "bonus_classes", *MAY_CHANGE} - _RUN_LENGTH


class Result(NamedTuple):
    config: RunConfig
    summary: Mapping[str, Any]
    curves: Mapping[str, NumpyArray]
    solved_at: float | None
    warnings: Sequence[str] = ()

    @property
    def score(self) -> float | None:
        score: float | None = self.summary["episode_return"]
        return score

    @property
    def solved(self) -> bool:
        return self.score is not None and self.solved_at is not None and self.score >= self.solved_at

    @property
    def scores(self) -> NumpyArray | None:
        """The curve that ends in `score`. Older runs have only each round's mean, which spikes if few episodes end."""
        return self.curves.get("episode/return_last_100", self.curves.get("episode/return"))

    @property
    def coverage(self) -> NumpyArray | None:
        """Rooms, cells or distinct observations. A bonus's own keys do not compare between bonuses."""
        tags = (f"coverage/{kind}" for kind in ("rooms", "cells", "observations"))
        return next((self.curves[tag] for tag in tags if tag in self.curves), None)


class Group(NamedTuple):
    """The seeds of one variant on one env."""

    results: list[Result]
    left_out: list[Path]
    """Runs that failed or have not finished."""

    @property
    def final_scores(self) -> list[float]:
        return [result.score for result in self.results if result.score is not None]

    def by_seed(self) -> "Group":
        return self._replace(results=sorted(self.results, key=lambda result: result.config.seed))


def gather(paths: Sequence[Path], solved_at: float | None) -> dict[str, dict[str, Group]]:
    """Groups by env and variant. A sweep names its own; other runs are named by how they differ."""
    entries = {folder: entry for path in paths for folder, entry in _entries(path).items()}
    entries = {
        folder: entry for folder, entry in entries.items() if entry or _is_as_trained(RunFolder(folder))
    }
    loose = {folder: RunFolder(folder).read_config() for folder, entry in entries.items() if not entry}
    groups: dict[str, dict[str, Group]] = {}
    experiments: dict[tuple[str, str], dict[str, Any] | None] = {}
    networks: dict[tuple[str, str], Any] = {}
    for folder, entry in entries.items():
        # Runs from two places may share a name and nothing else.
        own = experiment(entry) | entry["code"] if entry else None
        place = folder.parents[2] if entry else "single runs"
        entry = entry or _entry_for(loose[folder], list(loose.values()))
        env, variant = entry["env"], entry["variant"]
        if experiments.setdefault((env, variant), own) != own:
            variant = f"{variant} ({place})"
        network = (
            RunFolder(folder).read_config().agent_options.get("network") if RunFolder(folder).is_run else None
        )
        if network is not None and networks.setdefault((env, variant), network) != network:
            variant = f"{variant} network={network}"  # its default depends on the machine
        group = groups.setdefault(env, {}).setdefault(variant, Group([], []))
        summary = _summary(folder)
        if summary is None or not summary["finished"]:
            group.left_out.append(folder)
            continue
        config = RunFolder(folder).read_config()
        if any(result.config.seed == config.seed for result in group.results):
            say(f"Leaving out {folder}: another run has its names and its seed.")
            continue
        threshold = getattr(gymnasium.registry.get(config.env), "reward_threshold", None)
        marks = (solved_at, entry["solved_at"], config.stop_at_return, threshold)
        mark = next((mark for mark in marks if mark is not None), None)
        group.results.append(Result(config, summary, read_curves(folder), mark, warnings_of(folder)))
    return groups


def _is_as_trained(run: RunFolder) -> bool:
    """A run outside a sweep is named by its config, which may have been edited."""
    try:
        if run.checkpoints.paths():
            run.require_trained_with(run.checkpoints.newest_whole(lambda _: None)[1], run.read_config())
    except InputError as error:
        say(f"Leaving out a run. {error}")
        return False
    return True


def _summary(folder: Path) -> dict[str, Any] | None:
    try:
        return RunFolder(folder).read_summary()
    except InputError as error:
        say(f"Leaving out a run, since {error}. --resume writes it again.")
        return None


def _entries(path: Path) -> dict[Path, dict[str, Any]]:
    """Each run in or under `path`, with its sweep's entry if it has one."""
    path = user_path(path).resolve()
    sweeps = [*(file.parent for file in sorted(path.rglob("sweep.json"))), *path.parents[:3]]
    entries = {sweep / folder: entry for sweep in sweeps for folder, entry in read_manifest(sweep).items()}
    entries = {folder: entry for folder, entry in entries.items() if folder.is_relative_to(path)}
    for file in sorted(path.rglob("summary.json")):
        if RunFolder(file.parent).is_run:
            entries.setdefault(file.parent, {})
    if not entries:
        raise InputError(f"There are no runs in or under {path}.")
    return entries


def _entry_for(config: RunConfig, everyone: Sequence[RunConfig]) -> dict[str, Any]:
    on_env = [other for other in everyone if other.env == config.env]
    on_task = [other for other in on_env if other.env_options == config.env_options]
    alike = [other for other in on_task if (other.agent, other.bonus) == (config.agent, config.bonus)]
    agent = [config.agent] if any(other.agent != config.agent for other in on_task) else []
    env_differences = _differences(config.env_options, [other.env_options for other in on_env])
    differences = _differences(_flat(config), [_flat(other) for other in alike])
    return {
        "env": " ".join([config.env, *env_differences]),
        "variant": " ".join([*agent, config.bonus, *differences]),
        "solved_at": None,
    }


def _flat(config: RunConfig) -> dict[str, Any]:
    flat = config.model_dump(exclude=_NOT_A_VARIANT)
    for section in ("agent_options", "bonus_options"):
        flat |= {f"{section}.{key}": value for key, value in flat.pop(section).items()}
    return flat


def _differences(own: Mapping[str, Any], others: Sequence[Mapping[str, Any]]) -> list[str]:
    return [
        f"{key.split('.')[-1]}={value}"
        for key, value in own.items()
        if any(key not in other or other[key] != value for other in others)
    ]


_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: NumpyArray
    low: NumpyArray
    high: NumpyArray


def interquartile_mean(runs: ArrayLike) -> Estimate:
    """The mean over the first axis without its best and worst quarter, and a 95% percentile bootstrap interval."""
    values = np.asarray(runs, float)
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    low, high = np.percentile(_middle_mean(values[picks]), [2.5, 97.5], axis=0)
    return Estimate(_middle_mean(values), low, high)


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The chance that a run of `first` scores above one of `second`, a tie counting half, with its 95% interval."""
    wins = (1 + np.sign(np.subtract.outer(np.asarray(first, float), np.asarray(second, float)))) / 2
    rng = np.random.default_rng(0)
    rows, columns = (rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n for n in wins.shape)
    low, high = np.percentile(((rows @ wins) * columns).sum(axis=1), [2.5, 97.5])
    return Estimate(wins.mean(), low, high)


def _middle_mean(values: NumpyArray) -> NumpyArray:
    """NaN where any run has no value. SciPy's `trim_mean` agrees, but one NaN makes it loop in Python."""
    ordered, cut = np.sort(values, axis=0), len(values) // 4
    return np.where(np.isnan(ordered[-1]), np.nan, ordered[cut : len(values) - cut].mean(axis=0))


def on_grid(curve: NumpyArray, grid: NumpyArray) -> NumpyArray:
    """A curve [points, 2] as its mean in the interval up to each step of `grid`.

    An interval with no point has the latest value before it, or NaN at the start.
    """
    interval = np.searchsorted(grid, curve[:, 0]).clip(max=len(grid) - 1)
    sums, counts = (np.bincount(interval, weights, len(grid)) for weights in (curve[:, 1], None))
    held = np.append(np.nan, curve[:, 1])[np.cumsum(counts)]
    return np.where(counts > 0, sums / np.maximum(counts, 1), held)
