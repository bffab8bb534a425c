"""The folder that a run writes."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from explore.core.errors import InputError
from explore.core.state import PARTIAL, State, replaced_whole
from explore.logs.logger import FILE_SUFFIX
from explore_agents.core.run_checkpoints import Checkpoints
from explore_agents.migrations import load_checkpoint
from explore_agents.runs.checkpoints import changed_settings, require_finite_policy
from explore_agents.runs.config import RunConfig, load_config
from explore_agents.runs.files import dump_yaml, read_probe_file, read_yaml, user_path

Model = TypeVar("Model", bound=BaseModel)

_CONFIG, _SUMMARY, _LOCK, _PROBES = "config.yaml", "summary.json", ".lock", "probes"


class _Summary(BaseModel):
    steps: int
    seconds: float
    steps_per_second: float
    episode_return: float | None
    episodes: int
    first_reward_step: int | None
    finished: bool


class RunFolder:
    """config.yaml, summary.json, checkpoints and TensorBoard's event files. It is a run once it has a config."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, Checkpoints(path)

    @classmethod
    def for_new_run(cls, config: RunConfig) -> "RunFolder":
        """Where the run will go. Nothing is written yet."""
        name = re.sub(r"\W+", "-", f"{config.env} {config.bonus} {config.agent} seed{config.seed}").lower()
        folder = cls(user_path(config.out or f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"))
        folder._require_unused()
        return folder

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(user_path(path))
        if not folder.is_run:
            raise InputError(f"There is no run at {path}: it has no {_CONFIG}.")
        return folder

    @property
    def is_run(self) -> bool:
        return (self.path / _CONFIG).is_file()

    def create(self, config: RunConfig) -> None:
        """Write a new run's config, with copies of its probe files so that the folder stands alone."""
        self._require_unused()
        probes = dict(config.probes)
        for index, (name, source) in enumerate(config.probes.items()):
            if isinstance(source, str):
                probes[name] = f"{_PROBES}/{index}.npy"
                with replaced_whole(self.path / probes[name]) as file:
                    np.save(file, read_probe_file(name, source))
        _write_text(self.path / _CONFIG, config_text(config.model_copy(update={"probes": probes})))

    def read_config(self, overrides: Mapping[str, Any] | None = None) -> RunConfig:
        return load_config(self.path / _CONFIG, overrides or {})

    def require_whole_config(self) -> None:
        """Defaults would stand in for whatever was cut off the file."""
        if missing := {"steps", "checkpoint_seconds"} - read_yaml(self.path / _CONFIG).keys():
            raise InputError(f"{self.path / _CONFIG} is incomplete: it lacks {max(missing)!r}.")

    def require_trained_with(self, saved: State, config: RunConfig) -> None:
        if changes := changed_settings(saved, config):
            raise InputError(
                f"The config.yaml of {self.path} is not the one that its checkpoint was trained with: "
                f"{'; '.join(changes)}. Put that back, or start a new run from this file."
            )

    def playable(self, *, best: bool = False) -> tuple[RunConfig, Path, State]:
        """The config, and the newest whole checkpoint or the best, if the two belong together."""
        self.require_whole_config()
        config = self.read_config()
        path, saved = self.checkpoints.newest_whole(require_finite_policy)
        self.require_trained_with(saved, config)
        if not best:
            return config, path, saved
        if not self.checkpoints.best.exists():
            raise InputError(
                f"{self.path} has no best checkpoint. A run keeps one if it is trained with eval_every."
            )
        return config, self.checkpoints.best, load_checkpoint(self.checkpoints.best)

    def change_config(self, changes: Mapping[str, Any]) -> None:
        _write_text(self.path / _CONFIG, dump_yaml(read_yaml(self.path / _CONFIG) | dict(changes)))

    def read_summary(self) -> dict[str, Any] | None:
        """The run as of its newest checkpoint; None before the first."""
        summary = read_json(self.path / _SUMMARY, _Summary)
        return None if summary is None else summary.model_dump()

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_json(self.path / _SUMMARY, summary)

    def event_sizes(self) -> dict[str, int]:
        files = self.path.glob(f"events.out.tfevents.*{FILE_SUFFIX}")
        return {path.name: path.stat().st_size for path in files}

    def go_back_to(self, event_sizes: Mapping[str, int]) -> None:
        """Cut the event files to these sizes. TensorBoard's own purging leaves old points on some curves."""
        for name, size in self.event_sizes().items():
            if size > event_sizes.get(name, 0):
                os.truncate(self.path / name, event_sizes.get(name, 0))
            if name not in event_sizes:
                with suppress(PermissionError):  # Windows keeps a file that TensorBoard has open
                    (self.path / name).unlink()
        for partial in self.path.rglob(f"*{PARTIAL}"):
            partial.unlink()

    def _require_unused(self) -> None:
        """A run that was killed before it had a config leaves only these behind."""
        leftovers = {_LOCK, _CONFIG + PARTIAL, *([_PROBES] if (self.path / _LOCK).exists() else [])}
        used = {p.name for p in self.path.iterdir()} - leftovers if self.path.is_dir() else self.path.exists()
        if used:
            resume = f", or go on with --resume {self.path}" if self.is_run else ""
            raise InputError(
                f"{self.path} is in use, and a new run never overwrites one. Choose another --out{resume}."
            )


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Write inside this. The system frees the lock when its process ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK).acquire(timeout=patience)
    except Timeout:
        raise InputError(f"Another process is writing to {folder}. Stop it first.") from None
    with held:
        yield


def read_json(path: Path, model: type[Model]) -> Model | None:
    try:
        return model.model_validate_json(path.read_text("utf-8-sig", "replace")) if path.exists() else None
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(": ".join([f"{path} is damaged", *map(str, fault["loc"]), fault["msg"]])) from None


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    _write_text(path, json.dumps(values, indent=2) + "\n")


def _write_text(path: Path, text: str) -> None:
    with replaced_whole(path) as file:
        file.write(text.encode())


def config_text(config: RunConfig) -> str:
    """The folder's own path is left out, so that the file starts a new run wherever it is used."""
    return dump_yaml(config.model_dump(exclude={"out"}))
