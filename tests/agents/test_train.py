"""Runs, from Python and from the command line."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import explore
from explore_agents import train
from explore_agents.runs.building import built_agent
from explore_agents.runs.config import load_config
from explore_agents.runs.sweep_plan import load_sweep
from tests.helpers import read_curves

SEA = {"env": "explore/DeepSea-v0", "env_options": {"size": 4}, "bonus": "count", "steps": 2048}
CONFIGS = sorted(Path(__file__).parents[2].glob("configs/**/*.yaml"))


def final_weights(folder):
    return explore.load_state(max(folder.glob("checkpoints/*.pt")))["state"]["model"]


def test_a_run_folder_has_its_summary_and_curves(tmp_path):
    returned = train(SEA, out=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary.items() <= returned.items()
    assert (summary["steps"], summary["episodes"]) == (2048, 512)
    assert summary["steps_per_second"] == pytest.approx(2048 / summary["seconds"])
    assert -0.01 <= summary["episode_return"] <= 0.99
    curves = read_curves(tmp_path)
    assert curves.keys() >= {"episode/return", "bonus/raw", "bonus/scaled", "coverage/keys", "loss/policy"}
    assert curves.keys() >= {
        "pseudo_count/mean",
        "pseudo_count/no_gain",
        "time/env",
        "time/bonus",
        "time/learner",
    }
    assert curves["episode/length"] == [(1024, 4), (2048, 4)]


def test_the_saved_config_is_complete_and_reproduces_the_run(tmp_path):
    train(SEA, bonus="rnd", seed=3, out=tmp_path / "first")
    saved = yaml.safe_load((tmp_path / "first/config.yaml").read_text())
    assert (saved["beta"], saved["bonus_options"]["width"], saved["agent_options"]["gamma"]) == (
        1,
        128,
        0.99,
    )
    train(tmp_path / "first/config.yaml", out=tmp_path / "second")
    torch.testing.assert_close(
        final_weights(tmp_path / "first"), final_weights(tmp_path / "second"), rtol=0, atol=0
    )


@pytest.mark.parametrize("game", ["Freeway", "MontezumaRevenge"])
def test_atari_trains_with_cts_and_records_its_protocol(command, game):
    line = f"train --env ALE/{game}-v5 --bonus cts --agent ppo --steps 128 --set num_envs=2 --out run"
    status, printed = command(line)
    assert status == 0
    assert printed.strip().endswith("tensorboard --logdir run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    protocol = {
        "sticky_actions": 0.25,
        "frame_skip": 4,
        "life_loss_ends_game": False,
        "reward_clipping": False,
    }
    assert config["env_options"].items() >= protocol.items()
    assert config["agent_options"]["clip_reward"]
    assert json.loads(Path("run/summary.json").read_text())["episode_return"] is None
    assert read_curves("run")["pseudo_count/mean"][0][1] > 0


def test_a_users_own_env_and_bonus_are_found_in_the_working_folder(command):
    Path("my_task.py").write_text("from tests.helpers import Chain as make, Constant")
    assert command("train --env my_task:make --bonus my_task:Constant --steps 1e2 --out run")[0] == 0
    assert json.loads(Path("run/summary.json").read_text())["episode_return"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env ALE/Freway-v5", "Did you mean ALE/Freeway-v5"),
        ("--env nowhere:make", "Cannot import 'nowhere'"),
        ("--env CartPole-v1 --bonus ctss", "Did you mean 'cts'?"),
        ("--env CartPole-v1 --agent a2c", "Unknown agent 'a2c'"),
        ("--env CartPole-v1 --steps -5", "'steps' must be a whole number of at least 1"),
        ("--env CartPole-v1 --bonus count --beta nan", "finite"),
        ("--env CartPole-v1 --set step=5", "Did you mean 'steps'?"),
        ("--env CartPole-v1 --set agent_options.seed=5", "Unknown PPO option 'seed'"),
        ("--env CartPole-v1 --bonus cts --set bonus_options.sid=5", "Did you mean 'side'?"),
        ("--env ALE/Freeway-v5 --set env_options.sticky=0", "Did you mean 'sticky_actions'?"),
        ("--env explore/DeepSea-v0 --set env_options.size=0", "size must be"),
        ("--env CartPole-v1 --set agent_options.gamma=1.5", "from 0 to 1, not 1.5."),
        ("--env CartPole-v1 --steps 5 --set steps=6", "'steps' is repeated"),
        ("--env os:system --set env_options.command=true", "standard library"),
        ("--env ALE/Freeway-v5 --agent dqn --set agent_options.replay_size=1e12", "GB, and"),
        ("--env CartPole-v1 --set agent_options.rollout_steps=1e11", "Set rollout_steps below"),
        ("--env tests.agents.mishaps:too_large", "not enough memory"),
        ("--env CartPole-v1 --bonus rnd --set probes.up=[0,0,0,0]", "Probes need a bonus that counts"),
        ("--env CartPole-v1 --bonus cts --set probes.up=[0,0]", "The probe 'up' has shape"),
        ("--env CartPole-v1 --bonus cts --set probes.up=no.npy", "no.npy"),
        ("--resume nowhere", "no run at nowhere"),
        ("--bonus cts", "'env' is required"),
        ("~draft.yaml", "no config file at ~draft.yaml"),
        ("missing.yaml", "no config file at missing.yaml"),
    ],
)
def test_bad_input_is_one_message_and_leaves_no_folder(command, arguments, message):
    status, printed = command(f"train {arguments}")
    assert status == 2
    assert message in printed
    assert len(printed.splitlines()) == 1
    assert not list(Path().iterdir())


def test_a_tilde_is_the_home_folder_in_every_path(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    np.save(home / "start.npy", np.zeros((4, 4), np.uint8))
    (home / "sea.yaml").write_text(json.dumps(SEA | {"steps": 64, "probes": {"start": "~/start.npy"}}))
    for line in (
        "train ~/sea.yaml --out ~/run",
        "train --resume ~/run",
        "eval ~/run --episodes 1 --gif ~/sea.gif",
        "plot ~/run --tag bonus/raw --out ~/curves.svg",
    ):
        assert command(line)[0] == 0
    assert {"run", "sea.gif", "curves.svg"} < {path.name for path in home.iterdir()}
    assert list(tmp_path.iterdir()) == [home]


def test_a_new_run_never_overwrites_an_old_one(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(explore.InputError, match="in use"):
        train(SEA, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_writes_its_summary_and_checkpoint(tmp_path, stop):
    line = [
        sys.executable,
        "-m",
        "explore_agents",
        "train",
        "--env",
        "CartPole-v1",
        "--steps",
        "1e18",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        progress = process.stderr.readline()
        process.send_signal(stop)
        assert "Stopped after" in process.communicate(timeout=60)[0]
    assert all(part in progress for part in ("steps/s", "score", "left"))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert not summary["finished"]
    assert (tmp_path / f"checkpoints/step-{summary['steps']:012d}.pt").exists()


OF_THE_SUITE_EXTRA = "LunarLander|InvertedPendulum|Reacher|Hopper|MinAtar|MiniHack|dm_control|PointMaze"


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_every_shipped_config_starts(path, tmp_path, monkeypatch):
    if path.stem == "fine_tune":
        monkeypatch.chdir(tmp_path)
        sweep, pretraining = load_sweep("pretrain", {"steps": 16})
        for run in pretraining:
            train(run.config.model_dump(), out=Path(sweep.out) / run.folder)
    if envs := yaml.safe_load(path.read_text("utf-8")).get("envs"):
        names = [name for name, keys in envs.items() if not re.search(OF_THE_SUITE_EXTRA, str(keys))]
        runs = load_sweep(path, {"num_envs": 2, "envs": names})[1]
        configs = {(run.config.env, str(run.config.env_options)): run.config for run in runs}.values()
    else:
        configs = [load_config(path, {"num_envs": 2})]
    for config in configs:
        if "replay_size" in config.agent_options:
            config.agent_options["replay_size"] = 1000  # the papers' take 7.5 GB
        with built_agent(config, None) as agent:
            assert agent.learn(16).steps == 16


def test_help_does_not_wait_for_torch():
    script = "import sys, explore_agents.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
