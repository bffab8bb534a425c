"""The process of one run of a sweep. Its arguments are the run's folder and its config."""

import os
import re
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  numba loads it late, and on Windows that would wait for the read below

from explore.core.errors import InputError
from explore_agents.core.memory import keep_freed_memory
from explore_agents.runs.config import MAY_CHANGE, load_config
from explore_agents.runs.files import parse_yaml
from explore_agents.runs.folder import RunFolder, locked
from explore_agents.runs.sweep_job import FAILED, WARNINGS
from explore_agents.runs.sweep_plan import require_same_code
from explore_agents.runs.training import train
from explore_agents.runs.trust import allow, require_trust

_PATIENCE = 300  # seconds


def _stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


def _start_or_resume(folder: Path, text: str) -> None:
    config = parse_yaml(text, "The run's config")
    allow(config)
    require_same_code(folder, load_config(config, {}))
    if folder.exists():
        with locked(folder, _PATIENCE):  # an earlier try may still be saving
            pass
    if RunFolder(folder).is_run:
        train(resume=folder, **{key: config[key] for key in MAY_CHANGE})
    else:
        train(config | {"agent_options": _of_other_seeds(folder) | config["agent_options"]}, out=folder)


def _of_other_seeds(folder: Path) -> dict[str, Any]:
    """The settings of a variant's earlier run, since defaults such as the network depend on the machine."""
    for other in map(RunFolder, sorted(folder.parent.glob("seed-*"))):
        if other.is_run:
            options = other.read_config().agent_options
            require_trust(options, other.path)
            return options
    return {}


def _keep_warnings(folder: Path) -> None:
    """Nobody sees what a run prints, so its warnings go to a file for the sweep and its report."""
    if not RunFolder(folder).is_run:
        folder.with_suffix(WARNINGS).unlink(missing_ok=True)

    def keep(message: Warning | str, *_: Any, **__: Any) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError), folder.with_suffix(WARNINGS).open("a", encoding="utf-8") as file:
            print(*re.sub(r"\x1b\[[\d;]*m", "", str(message)).split(), file=file)

    warnings.showwarning = keep


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    keep_freed_memory()
    _keep_warnings(Path(sys.argv[1]))
    try:
        _start_or_resume(Path(sys.argv[1]), sys.argv[2])
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
