"""What `make gpu` runs, as far as it can be tried without a GPU."""

import contextlib
import importlib.util
import re
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.pretend_gpu import pretend_gpu

SCRIPTS = Path(__file__).parents[1] / "scripts"
PYTHON = "{}.{}".format(*sys.version_info)
STAGE_WITH_A_WORKER = """
import os, signal, subprocess, sys, time
print("worker", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
time.sleep(1)
"""
SHOW_IMPORTS = """
import subprocess, sys
for name in ("explore_agents", "numba", "pydantic"):
    subprocess.run([sys.executable, "-c", f"import {name}; print({name}.__file__)"])
print(*sys.argv[1:])
"""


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
    assert re.search(r"Third: passed after \d+ s", text)


@pytest.mark.parametrize(
    ("ending", "seconds", "verdict"),
    [
        ("time.sleep(60)", 3, "stopped"),
        ("os._exit(3)", 60, "failed"),
        pytest.param(
            "os.kill(os.getppid(), signal.SIGINT); time.sleep(60)",
            60,
            "interrupted",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="os.kill cannot interrupt there"),
        ),
    ],
)
def test_a_stage_takes_its_workers_with_it(ending, seconds, verdict, tmp_path, request):
    # A shell's background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    (tmp_path / "stage.py").write_text(STAGE_WITH_A_WORKER + ending)
    stages = [("First", f"'{tmp_path / 'stage.py'}'", seconds), ("Second", "-c pass", 60)]
    runpy.run_path(str(SCRIPTS / "gpu_report.py"))["run_stages"](stages, tmp_path / "report.md", "GPU")
    text = (tmp_path / "report.md").read_text("utf-8")
    assert f"First: {verdict}" in text
    assert ("Second" in text) == (verdict != "interrupted")
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(re.search(r"worker (\d+)", text)[1])).status() == psutil.STATUS_ZOMBIE


def launch(folder, python):
    """Run a pack whose report script says where its imports come from. Its wheels hold empty modules."""
    wheels = [folder / f"{name}-1-py3-none-any.whl" for name in ("numba", "pydantic")]
    for wheel in wheels:
        with zipfile.ZipFile(wheel, "w") as file:
            file.writestr(f"{wheel.name.split('-')[0]}.py", "")
    project = folder / "project"
    for name in ("scripts/gpu_report.py", "agents/explore_agents.py", "tests/data/large", "untracked"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    (project / "scripts/gpu_report.py").write_text(SHOW_IMPORTS)
    for name in ("gpu_pack.py", "gpu_launcher.py"):
        shutil.copy(SCRIPTS / name, project / "scripts")
    for command in ("init -q", "add scripts agents tests"):
        subprocess.run(["git", *command.split()], cwd=project, check=True)
    runpy.run_path(str(project / "scripts/gpu_pack.py"))["write_pack"](folder / "pack.zip", wheels, python)
    command = [sys.executable, "pack.zip", "--stages", "tests"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_pack_runs_its_own_code_and_wheels_with_the_nodes_numba(tmp_path):
    ours, numba, pydantic, arguments = launch(tmp_path, PYTHON).stdout.splitlines()
    unpacked = Path(ours).parents[1]
    assert Path(pydantic) == unpacked / "site/pydantic.py"
    assert numba == importlib.util.find_spec("numba").origin
    assert arguments == "--stages tests"
    assert not unpacked.exists()
    assert not {"tests/data/large", "untracked"} & set(zipfile.ZipFile(tmp_path / "pack.zip").namelist())


def test_a_pack_for_another_python_says_how_to_make_the_right_one(tmp_path):
    assert f"--python {PYTHON}" in launch(tmp_path, "3.0").stderr


@pytest.mark.parametrize(("measure", "name"), [("bonus_difference", "rnd"), ("agent_difference", "DQN")])
def test_the_stand_in_agrees_with_the_cpu_on_atari_frames(measure, name):
    script = runpy.run_path(str(SCRIPTS / "compare_devices.py"))
    play = script["random_play"](4)
    with pretend_gpu():
        assert script[measure](name, "cuda", "fp32", play) < 1e-4
