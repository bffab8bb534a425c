"""Taking a sweep to its end, from wherever it stands."""

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from explore.core.errors import InputError, integer
from explore_agents.runs.building import uses_a_gpu
from explore_agents.runs.config import ConfigSource, RunConfig
from explore_agents.runs.folder import RunFolder, config_text, locked
from explore_agents.runs.paths import user_path
from explore_agents.runs.stopping import stop_requests
from explore_agents.runs.sweeps.attempt import Job
from explore_agents.runs.sweeps.local import LocalPool
from explore_agents.runs.sweeps.manifest import add_to_manifest
from explore_agents.runs.sweeps.plan import load_sweep

_TRIES = 3


class Pool(Protocol):
    has_gpus: bool

    def run(self, jobs: Sequence[Job], stop: threading.Event) -> Iterator[tuple[Job, str | None]]: ...

    def close(self) -> None: ...


def sweep(
    config: ConfigSource | None = None, *, cores: int | None = None, ray: str | None = None, **overrides: Any
) -> dict[str, Any]:
    """Train every run of a sweep that is not finished, as `explore sweep` does.

    Returns the sweep's folder as "out", its runs' folders as "finished" and "unfinished",
    and the cause for each run that "failed".

    Args:
        config: the path of a YAML file, or a dict of the same keys.
        cores: how many of this machine's cores to use; all by default.
        ray: the address of a Ray cluster to use instead.
        overrides: keys that replace the config's.
    """
    settings, runs = load_sweep(config, overrides)
    out = user_path(settings.out)
    if RunFolder(out).is_run:
        raise InputError(f"{out} holds a single run. Choose another --out.")
    if cores is not None and ray is None:
        cores = _usable_cores(integer("cores", cores), max(run.config.threads or 1 for run in runs))
    with closing(_pool(cores, ray, settings.runs_per_gpu)) as pool, locked(out), stop_requests() as stop:
        runs = add_to_manifest(out, runs)
        progress = _Progress(out, {run.folder: run.config for run in runs})
        for tries_left in reversed(range(_TRIES)):
            if progress.unfinished and not stop.is_set():
                for job, failure in pool.run(progress.jobs(pool.has_gpus), stop):
                    progress.note(job.folder, failure, give_up=not (tries_left or stop.is_set()))
    return {
        "out": str(out),
        "finished": [str(out / folder) for folder in progress.finished],
        "unfinished": [str(out / folder) for folder in progress.unfinished],
        "failed": {str(out / folder): cause for folder, cause in progress.failed.items()},
    }


def _usable_cores(asked: int, for_one_run: int) -> int:
    """More runs at once than the machine has cores would only use up its memory."""
    present = os.cpu_count() or 1
    if asked <= max(present, for_one_run):
        return asked
    print(f"This machine has {present} cores, so the sweep does not use {asked}.", file=sys.stderr)
    return max(present, for_one_run)


def _pool(cores: int | None, ray: str | None, runs_per_gpu: int) -> Pool:
    if ray is None:
        return LocalPool(cores, runs_per_gpu)
    if cores is not None:
        raise InputError("A cluster shares out its own cores. Give cores or ray, not both.")
    from explore_agents.runs.sweeps.cluster import RayPool

    return RayPool(ray, runs_per_gpu)


class _Progress:
    """Only a run's own summary and checkpoint say that it is finished, however its process ended."""

    def __init__(self, out: Path, configs: Mapping[str, RunConfig]) -> None:
        self._out, self._configs = out, configs
        self.finished = [folder for folder in configs if self._is_finished(folder)]
        self.failed: dict[str, str] = {}
        print(f"Runs in {out}: {len(configs)}, with {len(self.finished)} finished.", file=sys.stderr)

    @property
    def unfinished(self) -> list[str]:
        over = {*self.finished, *self.failed}
        return [folder for folder in self._configs if folder not in over]

    def jobs(self, has_gpus: bool) -> list[Job]:
        jobs, wanted = [], {}
        for folder in self.unfinished:
            config = self._configs[folder]
            kind = repr((config.device, config.env, config.env_options, config.agent, config.agent_options))
            if kind not in wanted:  # finding out builds an env
                wanted[kind] = has_gpus and uses_a_gpu(config)
            jobs.append(self._job(folder, config, wanted[kind]))
        return jobs

    def note(self, folder: str, failure: str | None, *, give_up: bool) -> None:
        record = self._out / f"{folder}.failed.txt"
        record.unlink(missing_ok=True)
        if self._is_finished(folder):
            self.finished.append(folder)
            summary = RunFolder(self._out / folder).read_summary() or {}
            score = "none" if summary["episode_return"] is None else f"{summary['episode_return']:.4g}"
            outcome = f"score {score} after {summary['steps']:,} steps and {summary['seconds']:.0f} s"
        elif failure is not None or give_up:
            printed = f"Killed {_TRIES} times, perhaps for lack of memory." if failure is None else failure
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(printed, encoding="utf-8")
            self.failed[folder] = _cause(printed)
            outcome = f"FAILED: {self.failed[folder]} See {record}"
        else:
            outcome = "interrupted"
        done = len(self.finished) + len(self.failed)
        print(f"[{done}/{len(self._configs)}] {folder}: {outcome}", file=sys.stderr)

    def _is_finished(self, folder: str) -> bool:
        try:
            summary = RunFolder(self._out / folder).read_summary()
        except InputError:  # resuming writes it again
            return False
        if summary is None or not summary["finished"]:
            return False
        config, steps = self._configs[folder], summary["steps"]
        if not RunFolder(self._out / folder).checkpoints.has(steps):
            return False
        if RunFolder(self._out / folder).read_config().steps > config.steps < steps:
            raise InputError(
                f"{self._out / folder} has trained for {steps:,} steps, so it cannot stand for {config.steps:,}. "
                "Raise the steps, or choose another --out."
            )
        return config.is_finished(steps, summary["episodes"], summary["episode_return"])

    def _job(self, folder: str, config: RunConfig, wants_gpu: bool) -> Job:
        threads = config.threads or 1
        text = config_text(config.model_copy(update={"threads": threads}))
        return Job(self._out.resolve(), folder, text, threads, wants_gpu, Path.cwd(), list(sys.path))


def _cause(printed: str) -> str:
    """The first line of the last exception, or else the last line."""
    raised = re.findall(r"^  .*\n(\S.*)", printed, re.MULTILINE) if "Traceback" in printed else []
    return (raised or printed.strip().splitlines() or ["It ended without a word."])[-1]
