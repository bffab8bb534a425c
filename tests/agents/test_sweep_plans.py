"""Which runs a sweep's config stands for, and how they share a machine."""

import threading
from pathlib import Path

import pytest
import torch

import explore
from explore_agents.runs import sweep as local
from explore_agents.runs.building import uses_a_gpu
from explore_agents.runs.config import RunConfig
from explore_agents.runs.sweep import _usable_cores
from explore_agents.runs.sweep_job import Job
from explore_agents.runs.sweep_plan import load_sweep

ROOT = Path(__file__).parents[2]
POLE = {"envs": "CartPole-v1", "seeds": 1}


def folders(config, **overrides):
    return [run.folder for run in load_sweep(config, overrides)[1]]


def test_a_sweep_is_a_product_with_one_baseline_for_all_values_of_beta():
    config = POLE | {"bonuses": ["none", "RND"], "options": {"beta": [0.1, "1e-2"]}, "seeds": [3, 7]}
    variants = ["none", "rnd-beta-0.1", "rnd-beta-1e-2"]
    assert folders(config) == [f"cartpole-v1/{name}/seed-{seed}" for seed in (3, 7) for name in variants]
    assert [run.config.beta for run in load_sweep(config, {})[1][:3]] == [None, 0.1, 0.01]


def test_later_layers_win_and_options_are_joined():
    config = {
        "steps": 100,
        "agent_options": {"gamma": 0.5, "clip": 0.1},
        "envs": {"Pole": {"env": "CartPole-v1", "steps": 200, "agent_options": {"gamma": 0.6}}},
        "bonuses": {"coarse": {"bonus": "count", "bonus_options": {"bins": 4}, "steps": 300}},
        "options": {"agent_options.epochs": [7]},
    }
    run = load_sweep(config, {})[1][0]
    assert (run.env, run.variant, run.config.steps, run.config.bonus) == (
        "Pole",
        "coarse epochs=7",
        300,
        "count",
    )
    assert run.config.agent_options == {"gamma": 0.6, "clip": 0.1, "epochs": 7}


def test_names_on_the_command_line_keep_what_the_file_says_of_them():
    runs = load_sweep(ROOT / "configs/papers.yaml", {"envs": ["Open grid"], "seeds": [1]})[1]
    assert [(run.config.env, run.variant) for run in runs] == [
        ("explore/OpenGrid-v0", "none"),
        ("explore/OpenGrid-v0", "cfn"),
    ]


def test_an_override_also_replaces_what_an_env_sets_for_itself():
    runs = load_sweep(ROOT / "configs/which_bonus.yaml", {"bonuses": ["ride"], "steps": 99})[1]
    assert {(run.variant, run.config.steps) for run in runs} == {("ride", 99)}


def test_a_name_cannot_lead_out_of_the_sweeps_folder():
    assert folders({"envs": {"../..": {"env": "CartPole-v1"}}, "seeds": 1}) == ["_/none/seed-0"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bonus": "rnd"}, "'bonuses' in place of 'bonus'"),
        ({"seedz": 3}, "seedz.*seeds"),
        ({"envs": ["CartPole-v1", "CartPol-v1"]}, "Did you mean CartPole-v1"),
        ({"bonuses": ["rdn"]}, "rdn.*rnd"),
        ({"bonuses": "rnd", "options": {"bonus_options.widht": [8]}}, "widht.*width"),
        ({"options": {"agent_options.gama": [0.9]}}, "gama.*gamma"),
        ({"options": {"seed": [1, 2]}}, "and 'seeds' there or by env"),
        ({"seeds": 10**9}, "at most 100,000 seeds"),
        ({"options": {f"env_options.{key}": list(range(10)) for key in "abcdefg"}}, "10,000,000 runs"),
        ({"seeds": 0}, "at least one seed"),
        ({"options": {"agent_options": {"gamma": [0.9]}}}, "dotted key"),
        ({"bonuses": "count * e3b", "bonus_options": {"e3b": {"rigde": 1}}}, "rigde.*ridge"),
        ({"device": "cuda:1"}, "shares out the GPUs"),
        ({"bonuses": {"a b": {"bonus": "rnd"}, "a-b": {"bonus": "icm"}}}, "would share the folder"),
    ],
)
def test_a_mistake_is_named_before_any_run_starts(change, message):
    with pytest.raises(explore.InputError, match=message):
        folders(POLE | change)


@pytest.mark.parametrize(("cores", "threads", "gpus", "most"), [(6, 2, 0, 3), (5, 2, 0, 2), (8, 1, 2, 4)])
def test_the_pool_fills_its_cores_and_gpus_and_no_more(cores, threads, gpus, most, monkeypatch):
    running, peaks, full = [], [], threading.Barrier(most)

    def attempt(job, stop, gpu):
        running.append(gpu)
        full.wait(timeout=30)
        peaks.append(list(running))
        full.wait(timeout=30)
        running.remove(gpu)

    monkeypatch.setattr(local, "attempt", attempt)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    jobs = [Job(Path(), str(index), "", threads, True, Path(), []) for index in range(3 * most)]
    assert len(list(local.LocalPool(cores, runs_per_gpu=2).run(jobs, threading.Event()))) == 3 * most
    assert max(map(len, peaks)) == most
    assert not gpus or all(sorted(peak) == ["5", "5", "7", "7"] for peak in peaks)


def test_cores_beyond_the_machines_are_not_used(monkeypatch, capsys):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    assert (_usable_cores(3, for_one_run=1), capsys.readouterr().err) == (3, "")
    assert _usable_cores(5000, for_one_run=1) == 4
    assert "has 4 cores" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({}, False),
        ({"device": "cuda"}, True),
        ({"agent_options": {"hidden": [512]}}, True),
        ({"env": "ALE/Freeway-v5"}, True),
        ({"env": "ALE/Freeway-v5", "device": "cpu"}, False),
        ({"env": "ALE/Freeway-v5", "agent": "q-learning"}, False),
    ],
)
def test_only_runs_that_would_use_a_gpu_take_a_share_of_one(changes, wanted):
    assert uses_a_gpu(RunConfig(env="CartPole-v1", steps=1).model_copy(update=changes)) is wanted
