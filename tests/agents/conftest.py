import sys
import time

import pytest

from explore_agents import cli


class Clock:
    """A `time` whose sleep moves the clock on and returns at once."""

    skipped = 0.0

    def time(self):
        return time.time() + self.skipped

    def sleep(self, seconds):
        self.skipped += seconds


@pytest.fixture(autouse=True)
def resuming_does_not_wait(monkeypatch):
    """A resumed run waits for the next second, which its event file is named after."""
    clock = Clock()
    for module in ("explore_agents.runs.folder", "tensorboard.summary.writer.event_file_writer"):
        monkeypatch.setattr(f"{module}.time", clock)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `explore ...` in an empty folder. Returns its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["explore", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run
