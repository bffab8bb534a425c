"""A user's own bonus in runs and sweeps."""

import importlib
import sys
import warnings

import pytest

import explore
from explore.bonuses.registry import BONUSES
from explore_agents import PPO, evaluate, report, sweep, train
from explore_agents.runs import sweep as local
from explore_agents.runs import sweep_worker as worker
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.user_code import fingerprints
from tests.helpers import Chain, Constant, read_curves

SOURCE = """
import gymnasium
import numpy as np

import explore
import my_parts
from tests.helpers import Chain
from my_parts import OFFSET, halved

SIZE = 2


def amount():
    return halved(SIZE) * my_parts.FACTOR + OFFSET


class Base(explore.Bonus):
    default_beta = 0.5


class Flat(Base):
    def reward(self, batch):
        return np.full(len(batch), amount())


class Other(Base):
    pass


class Task(Chain):
    def step(self, action):
        return super().step(action)[0], amount(), True, False, {}


def make():
    return gymnasium.make("Mine-v0")


Task.size = 1
gymnasium.registry.pop("Mine-v0", None)
gymnasium.register("Mine-v0", lambda: Task(), max_episode_steps=9)
"""
PARTS = "FACTOR = 3\nOFFSET = 0\n\n\ndef halved(number):\n    return number / 2\n"
RUN = {"num_envs": 1, "steps": 8, "agent_options": {"hidden": [4]}}
ENV = "tests.helpers:Chain"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the user's two modules with one edit, and imports them as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        BONUSES.pop("flat", None)
        for name in ("my_bonus", "my_parts"):
            sys.modules.pop(name, None)

    def write(old="", new=""):
        forget()
        for name, text in (("my_bonus", SOURCE), ("my_parts", PARTS)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("my_bonus")

    yield write
    forget()


@pytest.fixture
def trained_here(monkeypatch):
    """A sweep's runs are trained in this process, which forgets what was registered as theirs would."""

    def attempt(job, stop, gpu):
        BONUSES.pop("flat", None)
        try:
            worker._start_or_resume(job.sweep / job.folder, job.config)
        except explore.InputError as error:
            return str(error)

    monkeypatch.setattr(local, "attempt", attempt)


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("len(batch), amount()", "len(batch), -amount()", True),
        ("SIZE = 2", "SIZE = 4", True),
        ("0.5", "0.25", True),
        ("number / 2", "number / 3", True),
        ("FACTOR = 3", "FACTOR = 5", True),
        ("OFFSET = 0", "OFFSET = 1", True),
        ("SIZE = 2", "# why\nSIZE = ( 2 )", False),
        ("    pass", "    default_beta = 1", False),
        ("import explore\n", "import os\nimport explore\n", False),
    ],
)
def test_a_fingerprint_follows_what_the_bonus_uses_and_nothing_else(write, old, new, matters):
    write()
    before = fingerprints("count + my_bonus:Flat")
    write(old, new)
    assert list(before) == ["my_bonus:Flat"]
    assert (fingerprints("count + my_bonus:Flat") != before) == matters


def test_a_key_function_has_a_fingerprint_and_other_text_with_a_colon_has_none(write):
    write()
    assert list(fingerprints("count", {"key": "my_parts:halved"}, {"key": "arm:joints"})) == [
        "my_parts:halved"
    ]


def test_a_class_trains_and_is_named_in_the_config(write, tmp_path):
    train(RUN, env=ENV, bonus=write().Flat, out=tmp_path / "run")
    assert RunFolder(tmp_path / "run").read_config().bonus == "my_bonus:Flat"
    assert read_curves(tmp_path / "run")["bonus/scaled"] == [(8, 1.5)]


def test_a_registered_name_means_the_same_to_the_next_process(write, tmp_path, capsys):
    explore.register_bonus("flat", write().Flat)
    train(RUN, env=ENV, bonus="2 * flat", out=tmp_path / "run")
    write()
    assert evaluate(tmp_path / "run", 1)["returns"] == [3]
    write("SIZE = 2", "SIZE = 4")
    train(resume=tmp_path / "run", steps=16)
    assert "the code of flat has changed" in capsys.readouterr().err
    assert read_curves(tmp_path / "run")["bonus/raw"] == [(8, 6), (16, 12)]


def test_a_class_that_cannot_be_imported_is_refused_with_the_remedy(write, tmp_path):
    class Local(Constant):
        pass

    with pytest.raises(explore.InputError, match="defined at the top of a module"):
        train(RUN, env=ENV, bonus=Local, out=tmp_path / "run")
    explore.register_bonus("flat", Local)
    with pytest.raises(explore.InputError, match="cannot import flat"):
        sweep(RUN, envs=ENV, bonuses="flat", out=tmp_path / "sweep")


def test_a_sweep_runs_a_registered_bonus_and_refuses_more_seeds_once_it_has_changed(
    write, trained_here, tmp_path
):
    config = RUN | {"envs": ENV, "bonuses": "flat", "out": tmp_path / "sweep"}
    explore.register_bonus("flat", write().Flat)
    assert len(sweep(config, seeds=1)["finished"]) == 1
    explore.register_bonus("flat", write("SIZE = 2", "SIZE = 4").Flat)
    with pytest.raises(explore.InputError, match="before the code of flat changed"):
        sweep(config, seeds=2)


@pytest.mark.parametrize(
    ("env", "old", "new"),
    [
        ("Task", "SIZE = 2", "SIZE = 4"),
        ("make", "SIZE = 2", "SIZE = 4"),
        ("Mine-v0", "size = 1", "size = 2"),
        ("Mine-v0", "steps=9", "steps=8"),
    ],
)
def test_a_sweep_refuses_more_seeds_of_an_edited_env(env, old, new, write, trained_here, tmp_path):
    config = RUN | {"envs": f"my_bonus:{env}", "out": tmp_path / "sweep"}
    write()
    sweep(config, seeds=1)
    write(old, new)
    with pytest.raises(explore.InputError, match=f"the env my_bonus:{env} changed"):
        sweep(config, seeds=2)


def test_new_seeds_get_the_defaults_that_the_first_had(trained_here, tmp_path, monkeypatch):
    config = RUN | {"envs": ENV, "out": tmp_path}
    sweep(config, seeds=1)
    usual = PPO.defaults_for
    monkeypatch.setattr(PPO, "defaults_for", lambda *given: usual(*given) | {"epochs": 1})
    runs = map(RunFolder.existing, sweep(config, seeds=2)["finished"])
    assert [run.read_config().agent_options["epochs"] for run in runs] == [4, 4]


def warning_task():
    warnings.warn("Mind the *gap*", stacklevel=1)
    return Chain()


def test_a_runs_warnings_reach_the_sweeps_output_and_its_report(tmp_path, capsys):
    sweep(RUN, envs=warning_task, seeds=1, out=tmp_path)
    assert capsys.readouterr().err.count("Warning: Mind the *gap*") == 1
    assert r"**Warning:** Mind the \*gap\*" in report(tmp_path).read_text("utf-8")


def test_a_bonus_that_is_edited_while_its_sweep_runs_fails_the_later_seeds(
    write, trained_here, tmp_path, monkeypatch
):
    attempt = local.attempt
    monkeypatch.setattr(local, "attempt", lambda *job: (attempt(*job), write("SIZE = 2", "SIZE = 4"))[0])
    outcome = sweep(RUN, envs=ENV, bonuses=write().Flat, seeds=2, cores=1, out=tmp_path / "sweep")
    assert len(outcome["finished"]) == 1
    assert list(outcome["failed"].values()) == [
        "Since this sweep began, the code of my_bonus:Flat has changed."
    ]


@pytest.mark.parametrize("victim", ["checkpoints/step-000000000008.pt", "summary.json"])
def test_a_sweep_trains_a_run_again_whose_end_is_lost(victim, trained_here, tmp_path):
    config = RUN | {"envs": ENV, "seeds": 1, "out": tmp_path}
    [run] = map(RunFolder.existing, sweep(config)["finished"])
    (run.path / victim).write_text("{}")
    assert sweep(config)["finished"] == [str(run.path)]
    assert (run.checkpoints.has(8), run.read_summary()["steps"]) == (True, 8)
    (tmp_path / "sweep.json").write_text("{}")
    with pytest.raises(explore.InputError, match=r"sweep\.json is damaged"):
        sweep(config)
