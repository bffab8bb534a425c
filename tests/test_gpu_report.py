"""What `make gpu` runs, as far as it can be tried without a GPU."""

import runpy
from pathlib import Path

import pytest

from tests.pretend_gpu import pretend_gpu

SCRIPTS = Path(__file__).parents[1] / "scripts"


def test_a_failed_stage_is_reported_and_the_rest_go_on(tmp_path):
    stages = [
        ("First", "-c 'exit(3)'", 60),
        ("Second", "-c 'while 1: pass'", 0.2),
        ("Third", "-c 'print(6 * 7)'", 60),
    ]
    assert (
        runpy.run_path(str(SCRIPTS / "gpu_report.py"))["run_stages"](stages, tmp_path / "report.md", "GPU")
        == 2
    )
    text = (tmp_path / "report.md").read_text("utf-8")
    assert all(
        part in text for part in ("First: failed with status 3", "Second: stopped", "Third: passed", "42")
    )


@pytest.mark.parametrize(("measure", "name"), [("bonus_difference", "rnd"), ("agent_difference", "DQN")])
def test_the_stand_in_agrees_with_the_cpu_on_atari_frames(measure, name):
    script = runpy.run_path(str(SCRIPTS / "compare_devices.py"))
    play = script["random_play"](4)
    with pretend_gpu():
        assert script[measure](name, "cuda", "fp32", play) < 1e-4
