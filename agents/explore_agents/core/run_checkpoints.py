"""A run's checkpoints, and the chunks of replay that they share."""

import itertools
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from explore.core.errors import InputError
from explore.core.ring import Chunk, Ring
from explore.core.state import DamagedFile, State, load_state, save_state
from explore_agents.migrations import load_checkpoint

_KEPT = 3


def read_agent(path: Path, *, replay: bool) -> State:
    """What `Agent.save` wrote, a run's checkpoint, or the newest in a run's folder."""
    if path.is_dir():
        run, saved = path, Checkpoints(path).newest_whole(lambda _: None)[1]
    else:
        run, saved = path.resolve().parent.parent, load_checkpoint(path)
    if replay and "events" in saved and (run / "replay").is_dir():
        return Checkpoints(run).with_whole_chunks(saved)
    return saved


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

    def write(self, step: int, saved: State, replay: Mapping[str, Ring]) -> None:
        """Write `saved`, which holds the agent's `checkpoint(replay=False)`, and the new rows of its replay."""
        for name, ring in replay.items():
            written = max((end for _, end, _ in self._chunks_of(name)), default=0)
            for first, rows in ring.chunks(since=written):
                save_state({"rows": rows}, self._chunks / f"{name}-{first:012d}-{first + len(rows):012d}.pt")
        save_state(saved, path := self._path(step))
        self._starts[path] = {name: ring.start for name, ring in replay.items()}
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
                print(f"Passing over {path.name}: {error}", file=sys.stderr)
            else:
                return path, saved
        if readable is None:
            raise InputError(f"{self._folder} has no whole checkpoint. {' '.join(faults)}".strip())
        path, saved = readable
        print(
            f"Taking {path.name} after all, with only the replay that is newer than the damage.",
            file=sys.stderr,
        )
        use(self.with_whole_chunks(saved))
        return path, saved

    def with_whole_chunks(self, saved: State) -> State:
        """`saved`, with as much of its newest replay as can be read."""
        for name, log in saved["logs"].items():
            log["start"] = max(log["start"], self._whole_from(name, log["end"]))
        return self._with_chunks(saved)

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
