"""A run's checkpoints, the chunks of replay that they share, and whether one can be resumed."""

import itertools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from explore.core.errors import InputError
from explore.core.ring import Chunk
from explore.core.state import DamagedFile, State, load_state, save_state
from explore_agents.core.agent import Agent
from explore_agents.core.checkpoint import INTRINSIC_KEY
from explore_agents.migrations import load_checkpoint
from explore_agents.runs.building import completed
from explore_agents.runs.config import AGENTS, MAY_CHANGE, RunConfig, flattened, load_config
from explore_agents.runs.files import parse_yaml
from explore_agents.runs.terminal import say

_KEPT = 3
_FREE_TO_DIFFER = {*MAY_CHANGE, "out", "probes", "bonus_classes"}
_OF_THE_RUN = ("seed", "bonus", "bonus_options", "beta", "normalize")


class Checkpoints:
    """checkpoints/step-N.pt holds everything but the agent's replay buffers.

    Their rows go to replay/NAME-FIRST-END.pt, each row once. A checkpoint is written after the rows
    that it needs, and rows are deleted after the last checkpoint that needs them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._chunks = folder / "checkpoints", folder / "replay"
        self.best = self._folder / "best.pt"
        """The one with the best evaluation. It has no replay, so it is for playing and not for resuming."""
        self._starts: dict[Path, dict[str, int]] = {}

    def paths(self) -> list[Path]:
        """Newest first. A copy under another name, such as step-best.pt, is the user's, and is left alone."""
        paths = (path for path in self._folder.glob("step-*.pt") if re.fullmatch(r"step-\d{12,}", path.stem))
        return sorted(paths, key=_step_of, reverse=True)

    def has(self, step: int) -> bool:
        """Whether that step's file is there, and is whole."""
        return zipfile.is_zipfile(self._path(step))

    def write(self, agent: Agent, saved: State) -> None:
        """Write `saved`, which holds the agent's `checkpoint(replay=False)`, and the new rows of its replay."""
        for name, ring in agent.replay_buffers.items():
            written = max((end for _, end, _ in self._chunks_of(name)), default=0)
            for first, rows in ring.chunks(since=written):
                save_state({"rows": rows}, self._chunks / f"{name}-{first:012d}-{first + len(rows):012d}.pt")
        save_state(saved, path := self._path(agent.steps))
        self._starts[path] = {name: ring.start for name, ring in agent.replay_buffers.items()}
        self._prune()

    def best_return(self) -> float | None:
        """The evaluation of `best`; None if there is no such file, or it is damaged."""
        try:
            return float(load_state(self.best)["eval_return"])
        except (DamagedFile, FileNotFoundError):
            return None

    def newest_whole(
        self, check: Callable[[State], None], use: Callable[[State], Any] = lambda _: None
    ) -> tuple[Path, State]:
        """The newest checkpoint that can be read, that passes `check`, and that `use` can read the replay of.

        Old replay is shared by all of them. If that is damaged, the newest is taken with what is left of it.
        """
        faults, readable = [], None
        for path in self.paths():
            try:
                saved = _read(path)
                check(saved)
                readable = readable or (path, saved)
                use(self._with_chunks(saved))
            except (DamagedFile, FileNotFoundError) as error:  # a live run may prune it meanwhile
                faults.append(str(error))
                say(f"Passing over {path.name}: {error}")
            else:
                return path, saved
        if readable is None:
            raise InputError(f"{self._folder} has no whole checkpoint. {' '.join(faults)}".strip())
        path, saved = readable
        for name, log in saved["logs"].items():
            log["start"] = max(log["start"], self._whole_from(name, log["end"]))
        say(f"Taking {path.name} after all, with only the replay that is newer than the damage.")
        use(self._with_chunks(saved))
        return path, saved

    def go_back_to(self, path: Path, saved: State) -> None:
        """Set aside newer checkpoints, which are damaged, and delete rows written after this one."""
        for newer in itertools.takewhile(path.__ne__, self.paths()):
            newer.replace(newer.with_suffix(".damaged"))
        for name, log in saved["logs"].items():
            for first, _, chunk in reversed(self._chunks_of(name)):
                if first >= log["end"]:
                    chunk.unlink()
        self._starts[path] = {name: log["start"] for name, log in saved["logs"].items()}

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:012d}.pt"

    def _prune(self) -> None:
        paths = self.paths()
        for path in paths[_KEPT:]:
            path.unlink()
            self._starts.pop(path, None)
        # What a checkpoint from before a resume needs is not known, so all rows stay until it has gone.
        for name, start in self._starts.get(paths[:_KEPT][-1], {}).items():
            for _, end, chunk in self._chunks_of(name):
                if end <= start:
                    chunk.unlink()

    def _chunks_of(self, name: str) -> list[tuple[int, int, Path]]:
        return sorted(
            (int(match[1]), int(match[2]), path)
            for path in self._chunks.glob("*.pt")
            if (match := re.fullmatch(rf"{name}-(\d+)-(\d+)", path.stem))
        )

    def _with_chunks(self, saved: State) -> State:
        for name, log in saved["logs"].items():
            log["pieces"] = self._read_chunks(name, log["start"], log["end"])
        return saved

    def _whole_from(self, name: str, end: int) -> int:
        """The first row from which all up to `end` can be read."""
        for first, last, path in reversed(self._chunks_of(name)):
            if last == end:
                try:
                    load_state(path)
                except DamagedFile:
                    break
                end = first
        return end

    def _read_chunks(self, name: str, start: int, end: int) -> Iterator[Chunk]:
        for first, last, path in self._chunks_of(name):
            if first <= start < min(last, end):
                yield first, load_state(path)["rows"]
                start = last
        if start < end:
            raise DamagedFile(f"{self._chunks} lacks the rows of {name} from {start:,} on.")


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def _read(path: Path) -> State:
    saved = load_checkpoint(path)
    if "events" not in saved or saved["state"]["collector"]["steps"] != _step_of(path):
        raise DamagedFile(f"{path} is not a run's checkpoint of step {_step_of(path):,}.")
    return saved


def places_with_nan(saved: State) -> set[str]:
    """The dotted paths of the values in a checkpoint that hold NaN."""
    parts = saved["state"] | {name: saved.get(name) for name in ("wrappers", "normalizers")}
    return {place for name, part in parts.items() for place in _with_nan(part, name)}


def require_finite_policy(saved: State) -> None:
    """To be played, a checkpoint needs only its networks."""
    for place in _with_nan(saved["state"].get("model"), "model"):
        raise DamagedFile(f"It holds NaN in {place}.")


def changed_settings(saved: State, config: RunConfig, agent: Agent) -> list[str]:
    """How `config`, which built `agent`, differs from the one that `saved` was trained with."""
    if "config" in saved:
        before = _settings(load_config(parse_yaml(saved["config"], "The checkpoint's config"), {}))
        now = _settings(config)
        keys = list(before | now)
    else:  # format 1 has only the arguments that the agent was given
        before, now = _from_recipe(saved), _settings(completed(config, agent))
        keys = [key for key, value in before.items() if value is not None]
    return [
        f"{key} was {_shown(before, key)} and is {_shown(now, key)}"
        for key in keys
        if before.get(key) != now.get(key) and _shown(before, key) != _shown(now, key)  # NaN equals nothing
    ]


def _with_nan(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _with_nan(part, place if key == "__numpy__" else f"{place}.{key}")
    elif isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.isnan().any():
            yield place
    elif isinstance(value, float) and math.isnan(value):
        yield place


def _settings(config: RunConfig) -> dict[str, Any]:
    return flattened(config.model_dump(exclude=_FREE_TO_DIFFER))


def _from_recipe(saved: State) -> dict[str, Any]:
    options = dict(saved["recipe"])
    run = {key: options.pop(key, None) for key in _OF_THE_RUN}
    run["agent"] = next((name for name, cls in AGENTS.items() if cls.__name__ == saved["agent"]), None)
    if saved["state"][INTRINSIC_KEY] is None:
        run["bonus"] = "none"
    return flattened(run | {"agent_options": options})


def _shown(settings: Mapping[str, Any], key: str) -> str:
    value = settings.get(key)
    return "unset" if value is None else repr(list(value) if isinstance(value, tuple) else value)
