"""A sweep's runs on a Ray cluster."""

import logging
import threading
from collections.abc import Iterator, Sequence

from explore.core.errors import InputError
from explore_agents.runs.sweeps.attempt import Job, attempt

try:
    import ray
    from ray.exceptions import RayError, RayTaskError
except ModuleNotFoundError:
    raise InputError("A sweep on a cluster needs Ray: pip install 'explore-rl[ray]'") from None


class RayPool:
    """Joins a running cluster, and never starts one. Ray shares out the cores and GPUs."""

    def __init__(self, address: str, runs_per_gpu: int) -> None:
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
            ray.shutdown()
