import sys

import pytest

from explore_agents import cli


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
