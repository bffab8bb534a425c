"""What a release wrote opens whole, and gives what it gave then."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import explore
import explore_agents
from explore.bonuses.registry import BONUSES
from explore_agents.runs.sweeps.manifest import add_to_manifest
from explore_agents.runs.sweeps.plan import load_sweep
from tests import released

ARCHIVE = Path(__file__).parent / "data/0.1.0.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    EXPECTED = json.loads(archive.read("expected.json"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    shutil.unpack_archive(ARCHIVE, folder := tmp_path_factory.mktemp("released"))
    return folder


def test_every_bonus_and_agent_of_the_release_is_pinned():
    assert len({released.BONUSES[case][0] for case in EXPECTED["bonuses"]} & set(BONUSES)) == 17
    assert len({released.RUNS[name].get("agent", "ppo") for name in EXPECTED["runs"]}) == 11


@pytest.mark.parametrize("case", EXPECTED["bonuses"])
def test_a_bonus_gives_what_it_did(case, files):
    bonus, expected = released.new_bonus(case), EXPECTED["bonuses"][case]
    bonus.load_state_dict(explore.load_state(files / "bonuses" / f"{case}.pt"))
    again = released.new_bonus(case)  # saving it anew loses nothing either
    again.load_state_dict(bonus.state_dict())
    given = released.bonus_results(case, bonus)
    assert released.bonus_results(case, again) == given
    assert_allclose(given["next"], expected["next"], rtol=1e-3, atol=1e-6)
    assert_allclose(given["after an update"], expected["after an update"], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED["wrappers"])
def test_a_wrapper_gives_what_it_did(name, files):
    env = released.new_wrapper(name)
    env.load_state_dict(explore.load_state(files / "wrappers" / f"{name}.pt"))
    assert_allclose(released.play(env, 2), EXPECTED["wrappers"][name], rtol=1e-3)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_predicts_scores_and_goes_on_as_it_did(name, files, tmp_path):
    results = released.run_results(name, shutil.copytree(files / "runs" / name, tmp_path / "run"))
    assert results.keys() == EXPECTED["runs"][name].keys()
    for what, expected in EXPECTED["runs"][name].items():
        assert_allclose(results[what], expected, rtol=1e-3, atol=1e-5, err_msg=what)


@pytest.mark.parametrize("name", ["ppo-vectors", "dqn-pictures", "q-learning"])
def test_a_runs_config_repeats_it(name, files, tmp_path):
    run = files / "runs" / name
    explore_agents.train(run / "config.yaml", out=tmp_path)
    for events in tmp_path.glob("events.*"):
        events.unlink()
    results = released.run_results(name, tmp_path)
    for what, expected in EXPECTED["runs"][name].items():
        assert_allclose(results[what], expected, rtol=1e-2, atol=1e-4, err_msg=what)


def test_a_finished_sweep_is_still_finished(files, tmp_path):
    out = shutil.copytree(files / "sweep", tmp_path / "sweep")
    assert explore_agents.sweep(released.SWEEP, cores=1, out=out)["finished"] == [
        str(out / "wide/count/seed-0")
    ]


def test_a_sweeps_new_seeds_read_observations_as_its_old_ones_did(files, tmp_path):
    out = shutil.copytree(files / "sweep", tmp_path / "sweep")
    runs = load_sweep(released.SWEEP, {"seeds": 2, "bonuses": ["count", "none"]})[1]
    for _ in range(2):  # the second time, from the manifest as it is written today
        readings = [run.config.migrated().agent_options.get("reading") for run in add_to_manifest(out, runs)]
        assert readings == [1, None, 1, None]
