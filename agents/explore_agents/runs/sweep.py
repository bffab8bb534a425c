"""Taking a sweep to its end from wherever it stands, on this machine or on a Ray cluster."""

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from explore.core.errors import InputError, integer
from explore_agents.runs.building import uses_a_gpu
from explore_agents.runs.config import ConfigSource, RunConfig
from explore_agents.runs.files import user_path
from explore_agents.runs.folder import RunFolder, config_text, locked
from explore_agents.runs.sweep_job import Job, attempt, warnings_of
from explore_agents.runs.sweep_plan import add_to_manifest, load_sweep
from explore_agents.runs.terminal import say, score_text, stop_requests

_TRIES = 3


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
    if cores is not None:
        if ray is not None:
            raise InputError("A cluster shares out its own cores. Give cores or ray, not both.")
        cores = _usable_cores(integer("cores", cores), max(run.config.threads or 1 for run in runs))
    pool = LocalPool(cores, settings.runs_per_gpu) if ray is None else RayPool(ray, settings.runs_per_gpu)
    with closing(pool), locked(out), stop_requests() as stop:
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
    say(f"This machine has {present} cores, so the sweep does not use {asked}.")
    return max(present, for_one_run)


class _Progress:
    """Only a run's own summary and checkpoint say that it is finished, however its process ended."""

    def __init__(self, out: Path, configs: Mapping[str, RunConfig]) -> None:
        self._out, self._configs = out, configs
        self.finished = [folder for folder in configs if self._is_finished(folder)]
        self.failed: dict[str, str] = {}
        self._said: set[str] = set()
        say(f"Runs in {out}: {len(configs)}, with {len(self.finished)} finished.")

    @property
    def unfinished(self) -> list[str]:
        over = {*self.finished, *self.failed}
        return [folder for folder in self._configs if folder not in over]

    def jobs(self, has_gpus: bool) -> list[Job]:
        out = self._out.resolve()
        jobs, wanted = [], {}
        for folder in self.unfinished:
            config = self._configs[folder]
            kind = repr((config.device, config.env, config.env_options, config.agent, config.agent_options))
            if kind not in wanted:  # finding out builds an env
                wanted[kind] = has_gpus and uses_a_gpu(config)
            threads = config.threads or 1
            text = config_text(config.model_copy(update={"threads": threads}))
            jobs.append(Job(out, folder, text, threads, wanted[kind], Path.cwd(), list(sys.path)))
        return jobs

    def note(self, folder: str, failure: str | None, *, give_up: bool) -> None:
        record = self._out / f"{folder}.failed.txt"
        record.unlink(missing_ok=True)
        if self._is_finished(folder):
            self.finished.append(folder)
            summary = RunFolder(self._out / folder).read_summary() or {}
            score = score_text(summary["episode_return"])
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
        say(f"[{done}/{len(self._configs)}] {folder}: {outcome}")
        for warning in warnings_of(self._out / folder):
            if warning not in self._said:
                self._said.add(warning)
                say(f"  Warning: {warning}")

    def _is_finished(self, folder: str) -> bool:
        run = RunFolder(self._out / folder)
        try:
            summary = run.read_summary()
        except InputError:  # resuming writes it again
            return False
        if summary is None or not summary["finished"] or not run.checkpoints.has(summary["steps"]):
            return False
        config, steps = self._configs[folder], summary["steps"]
        if run.read_config().steps > config.steps < steps:
            raise InputError(
                f"{run.path} has trained for {steps:,} steps, so it cannot stand for {config.steps:,}. "
                "Raise the steps, or choose another --out."
            )
        return config.is_finished(steps, summary["episodes"], summary["episode_return"])


def _cause(printed: str) -> str:
    """The first line of the last exception, or else the last line."""
    raised = re.findall(r"^  .*\n(\S.*)", printed, re.MULTILINE) if "Traceback" in printed else []
    return (raised or printed.strip().splitlines() or ["It ended without a word."])[-1]


class LocalPool:
    """Starts runs in order, each as soon as its threads have cores and it has its share of a GPU."""

    def __init__(self, cores: int | None, runs_per_gpu: int) -> None:
        self._cores = cores or torch.get_num_threads()
        count = torch.cuda.device_count()
        names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
        self._gpu_shares = names[:count] * runs_per_gpu
        self.has_gpus = count > 0

    def run(self, jobs: Sequence[Job], stop: threading.Event) -> Iterator[tuple[Job, str | None]]:
        """Each job as it ends, with what `attempt` returned."""
        if (most := max(job.threads for job in jobs)) > self._cores:
            raise InputError(f"A run asks for {most} threads, and the sweep has {self._cores} cores.")
        waiting, free_cores, free_gpus = list(jobs), self._cores, list(self._gpu_shares)
        running: dict[Future[str | None], tuple[Job, str | None]] = {}
        with ThreadPoolExecutor(self._cores) as threads:
            try:
                while running or (waiting and not stop.is_set()):
                    while waiting and not stop.is_set() and waiting[0].threads <= free_cores:
                        needs_gpu = waiting[0].wants_gpu and bool(self._gpu_shares)
                        if needs_gpu and not free_gpus:
                            break
                        job = waiting.pop(0)
                        gpu = free_gpus.pop(0) if needs_gpu else None
                        running[threads.submit(attempt, job, stop, gpu)] = job, gpu
                        free_cores -= job.threads
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, gpu = running.pop(future)
                        free_cores += job.threads
                        if gpu is not None:
                            free_gpus.append(gpu)
                        yield job, future.result()
            except BaseException:
                stop.set()
                raise

    def close(self) -> None:
        """Nothing outlives `run`."""


class RayPool:
    """Joins a running cluster, and never starts one. Ray shares out the cores and GPUs."""

    def __init__(self, address: str, runs_per_gpu: int) -> None:
        try:
            import ray
        except ModuleNotFoundError:
            raise InputError("A sweep on a cluster needs Ray: pip install 'explore-rl[ray]'") from None
        if address.strip() in ("", "local"):
            raise InputError(
                "Give a running cluster's address, or 'auto'. Without one, the sweep runs locally."
            )
        self._joined = not ray.is_initialized()
        if self._joined:
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot join a Ray cluster at {address!r}: {error}") from None
        self._gpu_share = 1 / runs_per_gpu if ray.cluster_resources().get("GPU") else 0
        self.has_gpus = self._gpu_share > 0

    def run(self, jobs: Sequence[Job], stop: threading.Event) -> Iterator[tuple[Job, str | None]]:
        """Each job as it ends, with what `attempt` returned."""
        import ray
        from ray.exceptions import RayError, RayTaskError

        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes())  # type: ignore[no-untyped-call]
        if 0 < largest < (most := max(job.threads for job in jobs)):
            raise InputError(
                f"A run asks for {most} threads, and the cluster's largest node has {largest:g} cores."
            )
        task = ray.remote(attempt)
        running = {
            task.options(
                name=job.folder, num_cpus=job.threads, num_gpus=self._gpu_share * job.wants_gpu, max_retries=0
            ).remote(job): job
            for job in jobs
        }
        try:
            while running and not stop.is_set():
                for done in ray.wait(list(running), timeout=0.2)[0]:
                    try:
                        failure = ray.get(done)
                    except RayError as error:  # a lost worker or node is no fault of the run's
                        failure = str(error) if isinstance(error, RayTaskError) else None
                    yield running.pop(done), failure
        finally:
            for unfinished in running:
                ray.cancel(unfinished)

    def close(self) -> None:
        if self._joined:
            import ray

            ray.shutdown()
