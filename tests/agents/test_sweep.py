"""Sweeps that really run: on this machine, and on a Ray cluster on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import explore
from explore_agents import sweep, train
from tests.agents.test_resume import newest, steps_of

SEA = {"env": "tests.agents.mishaps:Mishap", "num_envs": 2, "steps": 1024, "checkpoint_seconds": 0}
SEA |= {"agent_options": {"rollout_steps": 128}}
SHARED = {key: value for key, value in SEA.items() if key != "env"} | {"bonuses": "count", "seeds": [3]}
EVERY_ROUND = [256, 512, 768, 1024]
HEAD = """
import ray, sys
print(ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)["gcs_address"], flush=True)
sys.stdin.read()
"""


def sea(kind="none", once=None):
    return {"env": SEA["env"], "env_options": {"kind": kind, "once": once and str(once)}}


def assert_same_as_a_lone_run(folder, tmp_path):
    train(SEA, bonus="count", seed=3, threads=1, out=tmp_path / "alone")
    torch.testing.assert_close(weights(folder), weights(tmp_path / "alone"), rtol=0, atol=0)


def weights(folder):
    return newest(folder)["state"]["model"]


def test_a_sweep_outlives_a_failed_run_and_a_killed_one_and_skips_what_is_finished(tmp_path):
    out, mended = tmp_path / "sweep", tmp_path / "mended"
    envs = {
        "sound": sea(),
        "killed": sea("kills itself", tmp_path / "killed"),
        "broken": sea("raises", mended),
    }
    outcome = sweep(SHARED, envs=envs, out=out, cores=2)
    sound, killed, broken = (out / name / "count/seed-3" for name in envs)
    assert sorted(outcome["finished"]) == [str(killed), str(sound)]
    assert outcome["failed"] == {str(broken): "RuntimeError: the simulator broke"}
    assert "Traceback" in Path(f"{broken}.failed.txt").read_text()
    assert (tmp_path / "killed").exists()
    assert steps_of(killed) == EVERY_ROUND
    assert_same_as_a_lone_run(sound, tmp_path)

    written = (sound / "summary.json").stat().st_mtime_ns
    assert json.loads((broken / "summary.json").read_text())["steps"] >= 512
    assert len(sweep(SHARED, envs=envs, out=out)["finished"]) == 3
    assert (sound / "summary.json").stat().st_mtime_ns == written
    assert steps_of(broken) == EVERY_ROUND
    assert not Path(f"{broken}.failed.txt").exists()

    with pytest.raises(explore.InputError, match="was run with another beta"):
        sweep(SHARED, envs=envs, out=out, beta=0.5, seeds=[4])
    with pytest.raises(explore.InputError, match="cannot stand for 512"):
        sweep(SHARED, envs=envs, out=out, steps=512)


def test_the_command_prints_a_report(command):
    status, printed = command("sweep --env CartPole-v1 --seeds [4] --steps 1024 --out here")
    assert status == 0
    assert "| none | 1 | 0 |" in printed
    assert Path("here/report/env-1.png").exists()

    shutil.copytree("here", "there")
    manifest = Path("there/sweep.json")
    manifest.write_text(manifest.read_text().replace('"config": {', '"config": {"num_envs": 2, '))
    assert "there) | 1 | 0 |" in command("report here there")[1]


@pytest.fixture
def cluster(tmp_path):
    """The address of a Ray head that talks on loopback alone, and the variables that keep it so."""
    # Without this file Ray asks each cloud's metadata service where it is, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = os.environ | {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with subprocess.Popen(
        [sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, variables


def test_ray_gives_the_same_run_and_a_killed_worker_loses_nothing(cluster, tmp_path):
    (address, variables), out = cluster, tmp_path / "sweep"
    envs = {"sound": sea(), "killed": sea("kills its parent", tmp_path / "killed")}
    (tmp_path / "sweep.yaml").write_text(json.dumps(SHARED | {"envs": envs, "out": str(out)}))
    command = [sys.executable, "-m", "explore_agents", "sweep", tmp_path / "sweep.yaml", "--ray", address]
    subprocess.run(command, env=variables, cwd=Path(__file__).parents[2], check=True, timeout=300)
    assert (tmp_path / "killed").exists()
    assert steps_of(out / "killed/count/seed-3") == EVERY_ROUND
    assert_same_as_a_lone_run(out / "sound/count/seed-3", tmp_path)


def test_a_run_stops_once_a_hundred_episodes_reach_the_mark(tmp_path):
    config = {"env": "tests.helpers:Idle", "env_options": {"reward": 1.0}, "num_envs": 2, "steps": 2048}
    config |= {"agent_options": {"rollout_steps": 128}}
    early = train(config, stop_at_return=8, out=tmp_path / "early")
    assert (early["steps"], early["finished"]) == (
        1024,
        True,
    )  # the first round to pass 100 episodes of 8 steps
    assert train(resume=tmp_path / "early", stop_at_return=8.1)["steps"] == 2048
