"""One try at one run, in a process of its own. It imports no torch, so that a Ray worker starts quickly."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MANIFEST = "sweep.json"
WARNINGS = ".warnings.txt"
FAILED = 3
"""The exit status of a run that raised an error."""
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Job(NamedTuple):
    sweep: Path
    folder: str
    config: str
    """As YAML."""
    threads: int
    wants_gpu: bool
    working_folder: Path
    import_path: Sequence[str]


def warnings_of(run: Path) -> list[str]:
    """Each warning that a sweep's run has given, once."""
    file = run.with_name(run.name + WARNINGS)
    return list(dict.fromkeys(file.read_text("utf-8", "replace").splitlines())) if file.exists() else []


def attempt(job: Job, stop: threading.Event | None = None, gpu: str | None = None) -> str | None:
    """Returns what a run printed if it failed. One that was stopped or killed has not failed."""
    if not (job.sweep / MANIFEST).exists():
        return f"This machine has no {job.sweep}. Every node must see the sweep's folder at the same path."
    variables = os.environ | dict.fromkeys(_THREAD_LIMITS, str(job.threads))
    variables["PYTHONPATH"] = os.pathsep.join(job.import_path)
    if gpu is not None:
        variables["CUDA_VISIBLE_DEVICES"] = gpu
    with tempfile.TemporaryFile() as printed:
        # The run saves and stops when its input closes, so it never outlives this process.
        with subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.sweep_worker", job.sweep / job.folder, job.config],
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=printed,
            cwd=job.working_folder if job.working_folder.is_dir() else None,
            env=variables,
            # Ctrl-C must reach the sweep alone. Each system ignores the other's way to say so.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as process:
            stop = stop or threading.Event()
            while process.poll() is None and not stop.wait(0.05):
                pass
        printed.seek(0)
        output = printed.read().decode(errors="replace")
    if os.name == "posix":  # only there does a killed process have a negative status
        return output if process.returncode > 0 else None
    return output if process.returncode == FAILED or "Traceback" in output else None
