"""The process of one run of a sweep. Its arguments are the run's folder and its config."""

import os
import signal
import sys
import threading
from pathlib import Path

import scipy.linalg  # noqa: F401  numba loads it late, and on Windows that would wait for the read below

from explore.core.errors import InputError
from explore_agents.core.memory import keep_freed_memory
from explore_agents.runs.config import MAY_CHANGE, load_config
from explore_agents.runs.files import parse_yaml
from explore_agents.runs.folder import RunFolder, locked
from explore_agents.runs.sweep_job import FAILED
from explore_agents.runs.sweep_plan import require_same_code
from explore_agents.runs.training import train

_PATIENCE = 300  # seconds


def _stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


def _start_or_resume(folder: Path, text: str) -> None:
    config = parse_yaml(text, "The run's config")
    require_same_code(folder, load_config(config, {}))
    if folder.exists():
        with locked(folder, _PATIENCE):  # an earlier try may still be saving
            pass
    if RunFolder(folder).is_run:
        train(resume=folder, **{key: config[key] for key in MAY_CHANGE})
    else:
        train(config, out=folder)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    keep_freed_memory()
    try:
        _start_or_resume(Path(sys.argv[1]), sys.argv[2])
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
