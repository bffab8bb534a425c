"""Checkpoints, and going on from them after every kind of mishap."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import explore
from explore_agents import DQN, PPO, evaluate, tabular, train
from explore_agents.runs.folder import RunFolder, locked
from tests.helpers import Constant, read_curves

ROOT = Path(__file__).parents[2]
SEA = {
    "env": "explore/DeepSea-v0",
    "env_options": {"size": 5},
    "bonus": "count",
    "num_envs": 4,
    "checkpoint_seconds": 0,
}
SEA_DQN = SEA | {"agent": "dqn", "agent_options": {"train_every": 200, "replay_size": 1500}}


def newest(folder):
    return explore.load_state(max(folder.glob("checkpoints/*.pt")))


def steps_of(folder, tag="bonus/raw"):
    return [step for step, _ in read_curves(folder)[tag]]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("bonus", ["count", "rnd"])
@pytest.mark.parametrize(
    "config", [SEA | {"agent_options": {"rollout_steps": 250}}, SEA_DQN], ids=["ppo", "dqn"]
)
def test_a_run_resumed_between_episodes_is_the_unbroken_run(config, bonus, tmp_path):
    """Deep Sea has no randomness of its own, so this shows that everything else is saved."""
    config = config | {"bonus": bonus, "beta": {"start": 1, "end": 0, "steps": 4000}}
    train(config, steps=3000, out=tmp_path / "whole")
    train(config, steps=2000, out=tmp_path / "broken")
    summary = train(resume=tmp_path / "broken", steps=3000)
    assert (summary["steps"], summary["episodes"], summary["finished"]) == (3000, 600, True)
    models = (newest(tmp_path / name)["state"]["model"] for name in ("whole", "broken"))
    torch.testing.assert_close(*models, rtol=0, atol=0)
    assert read_curves(tmp_path / "whole")["bonus/scaled"] == read_curves(tmp_path / "broken")["bonus/scaled"]


@pytest.fixture(scope="module")
def dqn_run(tmp_path_factory):
    train(SEA_DQN, steps=3000, out=(folder := tmp_path_factory.mktemp("dqn")))
    return folder


@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda path: os.truncate(path, 100), lambda path: os.truncate(path, 0)]
)
@pytest.mark.parametrize("victim", ["checkpoints/step-*", "replay/frames0-*"])
def test_a_damaged_newest_file_costs_one_checkpoint_and_no_curve_repeats(
    victim, damage, dqn_run, tmp_path, capsys
):
    shutil.copytree(dqn_run, tmp_path, dirs_exist_ok=True)
    damage(max(tmp_path.glob(victim)))
    assert train(resume=tmp_path, steps=4000)["steps"] == 4000
    said = capsys.readouterr().err
    assert "Passing over step-000000003000.pt" in said
    assert "Resuming from step 2,000 of 4,000" in said
    assert steps_of(tmp_path) == [1000, 2000, 3000, 4000]
    assert newest(tmp_path)["state"]["payer"]["steps"] == 4000


@pytest.mark.parametrize("log", ["steps", "frames0"])
def test_damage_to_old_replay_costs_only_the_rows_up_to_it(log, tmp_path, capsys):
    train(SEA_DQN, agent_options={"train_every": 200}, steps=4000, out=tmp_path)
    flip_a_byte(min(tmp_path.glob(f"replay/{log}-*")))
    train(resume=tmp_path, steps=5000)
    assert "Resuming from step 4,000" in capsys.readouterr().err
    assert 1000 <= newest(tmp_path)["logs"][log]["start"] < 1300
    assert train(resume=tmp_path, steps=5100)["steps"] == 5100


def test_a_total_below_the_runs_or_lost_checkpoints_change_nothing(tmp_path):
    train(SEA, steps=100, out=tmp_path)
    with pytest.raises(explore.InputError, match="steps is its total"):
        train(resume=tmp_path, steps=50)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(explore.InputError, match="lost its checkpoints"):
        train(resume=tmp_path)
    assert (steps_of(tmp_path), RunFolder(tmp_path).read_config().steps) == ([100], 100)


def test_every_wrapped_sub_env_keeps_its_bonus(tmp_path):
    train(env="tests.agents.test_commands:wrapped_chain", num_envs=3, steps=30, out=tmp_path)
    train(resume=tmp_path, steps=60)
    assert [wrapper["steps"] for wrapper in newest(tmp_path)["wrappers"]] == [20] * 3


def test_with_no_whole_checkpoint_nothing_is_touched(tmp_path):
    train(SEA_DQN, steps=1000, out=tmp_path)
    for path in tmp_path.glob("checkpoints/*"):
        flip_a_byte(path) if path.name.endswith("1000.pt") else path.unlink()
    with pytest.raises(explore.InputError, match=r"no whole checkpoint.*damaged"):
        train(resume=tmp_path)
    assert steps_of(tmp_path) == [1000]


def test_a_full_disk_stops_the_run_and_says_how_to_go_on(command, monkeypatch):
    train(SEA_DQN, steps=1000, out="run")

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(
            os,
            "fsync",
            lambda descriptor: full(descriptor) if list(Path("run/checkpoints").glob("*.partial")) else None,
        )
        status, printed = command("train --resume run --steps 3000")
    assert status == 2
    assert "No space left" in printed
    assert "safe up to step 1,000" in printed
    assert command("train --resume run")[0] == 0
    assert steps_of("run") == [1000, 2000, 3000]


def test_a_run_is_not_finished_until_its_last_checkpoint_is_written(tmp_path, monkeypatch):
    def full_after_the_first(saved, path):
        if list(tmp_path.glob("checkpoints/*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        explore.save_state(saved, path)

    monkeypatch.setattr("explore_agents.core.run_checkpoints.save_state", full_after_the_first)
    with pytest.raises(OSError, match="safe up to step 0"):
        train(SEA, steps=64, out=tmp_path)
    assert RunFolder(tmp_path).read_summary().items() >= {"steps": 0, "finished": False}.items()


class Spoils(Constant):
    """Its second update leaves NaN in what it saves, unless it is mended. It always has a NaN that means no harm."""

    stateful = ("weight", "updates", "unused")
    weight, updates, unused, mended = 1.0, 0, float("nan"), False

    def update(self):
        self.updates += 1
        self.weight = float("nan") if self.updates == 2 and not self.mended else self.weight
        return {}


def test_a_state_with_nan_is_never_saved_or_resumed_from(tmp_path, monkeypatch, capsys):
    with pytest.raises(explore.InputError, match=r"(?s)NaN in payer.bonus.weight.*safe up to step 16\."):
        train(SEA, bonus=Spoils, agent_options={"rollout_steps": 4}, steps=64, out=tmp_path)
    spoilt = newest(tmp_path)  # as an earlier release would have written it
    next(iter(spoilt["state"]["model"].values())).fill_(np.nan)
    explore.save_state(spoilt, tmp_path / "checkpoints/step-000000000016.pt")
    assert evaluate(tmp_path, 1)["steps"] == 0
    monkeypatch.setattr(Spoils, "mended", True)
    assert train(resume=tmp_path)["finished"]
    assert "Resuming from step 0" in capsys.readouterr().err


def test_copies_of_checkpoints_and_replay_are_neither_used_nor_deleted(tmp_path):
    train(SEA_DQN, steps=200, out=tmp_path)
    first, chunk = min(tmp_path.glob("checkpoints/*")), min(tmp_path.glob("replay/*"))
    names = ("step-best", "step-9", f"{first.stem} copy")
    copies = [shutil.copy(first, first.with_stem(name)) for name in names]
    copies.append(shutil.copy(chunk, chunk.with_stem(f"{chunk.stem} (1)")))
    shutil.copy(first, first.with_stem("step-000000009999"))
    assert evaluate(tmp_path, 1)["steps"] == 200
    for steps in (300, 400, 500):
        train(resume=tmp_path, steps=steps)
    assert steps_of(tmp_path) == [200, 300, 400, 500]
    assert all(path.exists() for path in copies)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  gamma: 0.99", "  gamma: 0.9", "agent_options.gamma was 0.99 and is 0.9"),
        ("seed: 0\n", "seed: 1\n", "seed was 0 and is 1"),
        ("  width: 4", "  width: 8", "bonus_options.width was 4 and is 8"),
        ("normalize: true", "normalize: false", "normalize was True and is False"),
        ("checkpoint_seconds", "#", "is incomplete"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_resuming_notices_an_edited_config(version, old, new, message, tmp_path):
    if version == 1:
        shutil.copytree(ROOT / "tests/data/v1-ppo", tmp_path, dirs_exist_ok=True)
    else:
        train(SEA, bonus="rnd", bonus_options={"width": 4}, steps=8, out=tmp_path)
    config = tmp_path / "config.yaml"
    text = config.read_text()
    config.write_text(text.replace(old, new))
    with pytest.raises(explore.InputError, match=message):
        train(resume=tmp_path, steps=64)
    config.write_text(f"# my note\n{text}")
    assert train(resume=tmp_path, steps=64)["finished"]


def test_resuming_notices_another_env_option(tmp_path):
    train(SEA, steps=8, out=tmp_path)
    RunFolder(tmp_path).change_config({"env_options": {"size": 5, "mapping_seed": 3}})
    with pytest.raises(explore.InputError, match="mapping_seed was unset and is 3"):
        train(resume=tmp_path)


def test_replay_rows_are_written_once_and_dropped_when_no_checkpoint_needs_them(tmp_path):
    train(SEA_DQN, steps=4000, out=tmp_path)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("replay/steps-*")}
    train(resume=tmp_path, steps=5000)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in written.items())
    train(resume=tmp_path, steps=8000)
    firsts = sorted(int(path.name.split("-")[1]) for path in tmp_path.glob("replay/steps-*"))
    assert firsts == [4000, 5000, 6000, 7000]  # the checkpoint at 6,000 holds rows from 4,500 on
    assert len(list(tmp_path.glob("checkpoints/*"))) == 3
    assert DQN.load(max(tmp_path.glob("checkpoints/*"))).steps == 8000


def test_two_processes_cannot_write_to_one_folder(tmp_path):
    train(SEA, steps=64, out=tmp_path)
    with locked(tmp_path), pytest.raises(explore.InputError, match="Another process"):
        train(resume=tmp_path, steps=128)


def test_a_resumed_run_keeps_its_settings_and_its_probes(tmp_path):
    np.save(tmp_path / "end.npy", np.zeros((5, 5), np.uint8))
    train(SEA, steps=100, probes={"the end": str(tmp_path / "end.npy")}, out=tmp_path / "run")
    (tmp_path / "end.npy").unlink()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(explore.InputError, match="cannot change 'seed'"):
        train(resume=moved, seed=1)
    train(resume=moved, steps=200)
    assert read_curves(moved)["pseudo_count/the end"] == [(100, 20), (200, 40)]
    assert train(resume=moved)["steps"] == 200


def test_different_seeds_share_no_env_stream():
    starts = [PPO(gymnasium.make_vec("CartPole-v1", 8, "sync"), seed=seed).collector.obs for seed in range(4)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 32


def test_random_kills_lose_no_run(tmp_path):
    line = [sys.executable, ROOT / "scripts/kill_and_resume.py", "--kills", "4", "--out", tmp_path]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "dqn/summary.json").read_text())["finished"]


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/data/*/config.yaml")), ids=lambda path: path.parent.name
)
def test_run_folders_of_earlier_releases_open_whole(folder, tmp_path):
    run = shutil.copytree(folder.parent, tmp_path / "run")
    before = json.loads((run / "summary.json").read_text())
    assert evaluate(run, 2)["steps"] == before["steps"]
    assert train(resume=run)["episode_return"] == before["episode_return"]
    assert train(resume=run, steps=before["steps"] + 100)["episodes"] > before["episodes"]
    state = newest(run)["state"]
    assert (state["payer"] or state["model"])["steps"] == before[
        "steps"
    ] + 100  # the bonus or the model went on


def test_a_model_with_whole_counts_is_converted_exactly():
    model = tabular.MBIEEB.load(max(ROOT.glob("tests/data/v1-mbie-eb/checkpoints/*.pt"))).model
    assert model.pairs["visits"].sum() == 60
    assert not model.pairs["prior"].any()
    for pair in np.ndindex(model.pairs.shape):
        ((successor, count),) = model.outcomes(*pair).items()  # Deep Sea is deterministic
        assert count == model.pairs[pair]["visits"]
        assert model.pairs[pair]["survived"] == (successor >= 0)
    assert model.pairs["survived"].sum() == 6  # both moves from the three cells above the last row
