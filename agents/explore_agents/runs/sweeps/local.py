"""A sweep's runs on this machine."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import torch

from explore.core.errors import InputError
from explore_agents.runs.sweeps.attempt import Job, attempt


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
                        job, gpu = waiting.pop(0), free_gpus.pop(0) if needs_gpu else None
                        running[threads.submit(attempt, job, stop, gpu)] = job, gpu
                        free_cores -= job.threads
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, gpu = running.pop(future)
                        free_cores += job.threads
                        free_gpus += [] if gpu is None else [gpu]
                        yield job, future.result()
            except BaseException:
                stop.set()
                raise

    def close(self) -> None:
        """Nothing outlives `run`."""
