"""Opening a run runs no code that its files choose."""

import sys
from pathlib import Path

import pytest
import yaml

import explore
from explore import InputError
from explore_agents import PPO, evaluate, export, load_policy, report, train, trust
from explore_agents.runs import sweep_worker
from explore_agents.runs import trust as records
from explore_agents.runs.config import load_config
from explore_agents.runs.folder import config_text

TINY = {"env": "CartPole-v1", "num_envs": 1, "steps": 4, "agent_options": {"hidden": [4]}}
TASK = """
import pathlib

import gymnasium

pathlib.Path("imported").touch()


def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=3)
"""


@pytest.fixture(autouse=True)
def new_process(tmp_path, monkeypatch):
    """Returns a function that forgets what a process has imported and allowed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    Path("task.py").write_text(TASK)

    def forget():
        records._allowed_here.clear()
        sys.modules.pop("task", None)
        sys.path[:] = [path for path in sys.path if not path.startswith(str(tmp_path))]
        Path("imported").unlink(missing_ok=True)

    yield forget
    forget()


def strangers_run(changes):
    """The checkpoint agrees with the config, as a careful stranger's would."""
    train(TINY, out="run")
    config = yaml.safe_load(Path("run/config.yaml").read_text()) | changes
    Path("run/config.yaml").write_text(text := yaml.safe_dump(config))
    for path in Path("run/checkpoints").iterdir():
        explore.save_state(explore.load_state(path) | {"config": text}, path)


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "task:make"},
        {"env": "task:CartPole-v1"},
        {"env": b"task:make"},
        {"env": "__mp_main__:make"},
        {"env": "explore_envs.variants:make", "env_options": {"task": "task:CartPole-v1"}},
        {"env": "explore_agents.runs.folder:write_json", "env_options": {"path": "imported", "values": {}}},
        {"bonus": "count + 2 * task:make"},
        {"bonus": "mine", "bonus_classes": {"mine": "task:make"}},
        {"bonus": "count", "bonus_options": {"key": "task:make"}},
        {"agent": "task:make"},
        {"agent_options": {"network": "task:make"}},
    ],
    ids=str,
)
def test_a_strangers_code_is_refused_wherever_it_is_named(changes):
    strangers_run(changes)
    for opening in (
        lambda: evaluate("run"),
        lambda: train(resume="run"),
        lambda: train("run/config.yaml", out="again"),
    ):
        with pytest.raises(InputError, match="explore trust"):
            opening()
    report("run")
    assert not Path("imported").exists()


def test_a_policy_needs_trust_only_in_what_it_is_made_of(tmp_path):
    strangers_run({"env": "task:make"})
    assert load_policy("run").act([0, 0, 0, 0])[0] in (0, 1)
    train(init="run", env="CartPole-v1", steps=4, out="tuned")
    with pytest.raises(InputError, match="explore trust"):
        train(init="run", out="again")
    Path("run").rename("first")
    strangers_run({"agent_options": {"network": "task:make"}})
    for opening in (
        lambda: load_policy("run"),
        lambda: export("run", "a.onnx"),
        lambda: train(TINY, init="run"),
    ):
        with pytest.raises(InputError, match="explore trust"):
            opening()
    assert not Path("imported").exists()


def test_ones_own_run_opens_and_another_users_needs_one_step(new_process, command, monkeypatch, tmp_path):
    train(TINY, env="task:make", out="run")
    new_process()
    assert evaluate("run", 1)["returns"] == [3]
    new_process()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    assert command("eval run")[0] == 2
    assert command("trust run") == (0, "Allowed: 'task:make'.\n")
    assert not Path("imported").exists()
    new_process()
    assert evaluate("run", 1)["returns"] == [3]


def test_a_module_of_the_same_name_elsewhere_is_not_trusted(new_process, monkeypatch, tmp_path):
    train(TINY, env="task:make", out="download/run")
    new_process()
    monkeypatch.chdir("download")
    Path("task.py").write_text(TASK)
    with pytest.raises(InputError, match="explore trust"):
        evaluate("run")
    assert trust("run") == ["task:make"]


def test_a_shipped_configs_code_needs_no_trust():
    records.require_trust(load_config("montezuma_ram", {}).model_dump(), Path("run"))
    with pytest.raises(InputError, match="explore trust"):
        records.require_trust({"env": "explore_envs.montezuma:np.savetxt"}, Path("run"))


def test_a_sweep_takes_no_code_from_the_seeds_that_it_finds(monkeypatch):
    strangers_run({"agent_options": {"network": "task:make"}})
    Path("run").rename("seed-0")
    monkeypatch.setattr(sweep_worker, "require_same_code", lambda *_: None)
    with pytest.raises(InputError, match="explore trust"):
        sweep_worker._start_or_resume(Path("seed-1"), config_text(load_config(TINY, {})))


def test_a_checkpoint_does_not_choose_where_curves_go():
    train(TINY, out="run")
    path = max(Path("run/checkpoints").iterdir())
    saved = explore.load_state(path)
    explore.save_state(saved | {"recipe": saved["recipe"] | {"log_dir": "elsewhere"}}, path)
    assert PPO.load(path).logger.log_dir is None
