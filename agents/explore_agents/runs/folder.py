"""The folder that a run writes."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from explore.errors import InputError
from explore.state import save_state
from explore_agents.runs.config import RunConfig
from explore_agents.runs.yaml_files import dump_yaml


class RunFolder:
    """config.yaml, summary.json, checkpoints/ and TensorBoard's event files."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def for_new_run(cls, config: RunConfig) -> "RunFolder":
        """Where the run will go. Nothing is written yet."""
        name = re.sub(r"\W+", "-", f"{config.env} {config.bonus} {config.agent}").lower()
        path = Path(config.out or f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}").expanduser()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} is in use, and a new run never overwrites one. Choose another --out.")
        return cls(path)

    def create(self, config: RunConfig) -> None:
        # The folder's own path is left out, so that the file starts a new run wherever it is used.
        text = dump_yaml(config.model_dump(exclude={"out"}))
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
            file.write(text)

    def write_checkpoint(self, checkpoint: Mapping[str, Any], steps: int) -> None:
        save_state(checkpoint, self.path / "checkpoints" / f"step-{steps:012d}.pt")

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        (self.path / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
