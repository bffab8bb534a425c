"""What a release wrote opens whole, and gives what it gave then."""

import json
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import explore
import explore_agents
from explore.bonuses.registry import BONUSES
from explore.spaces.codec import READING
from explore_agents.core.checkpoint import INTRINSIC_KEY
from explore_agents.migrations import load_checkpoint
from explore_agents.runs.sweep_plan import add_to_manifest, load_sweep
from tests import released

ARCHIVES = {version: Path(__file__).parent / f"data/0.{version}.0.zip" for version in range(1, 8)}
EXPECTED = {
    version: json.loads(zipfile.Path(path, "expected.json").read_text()) for version, path in ARCHIVES.items()
}
each_version = pytest.mark.parametrize("version", ARCHIVES)


def cases(kind):
    return [(version, case) for version in ARCHIVES for case in EXPECTED[version][kind]]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for version, path in ARCHIVES.items():
        shutil.unpack_archive(path, folder / str(version))
    return folder


@pytest.fixture
def files(unpacked, version):
    return unpacked / str(version)


@pytest.mark.parametrize(
    ("version", "bonuses", "agents"),
    [(1, 17, 11), (2, 20, 12), (3, 18, 12), (4, 20, 12), (5, 20, 12), (6, 20, 12), (7, 20, 12)],
)
def test_every_bonus_and_agent_of_the_release_is_pinned(version, bonuses, agents):
    assert len({released.BONUSES[case][0] for case in EXPECTED[version]["bonuses"]} & set(BONUSES)) == bonuses
    assert len({released.RUNS[name].get("agent", "ppo") for name in EXPECTED[version]["runs"]}) == agents


@pytest.mark.parametrize(("version", "case"), cases("bonuses"))
def test_a_bonus_gives_what_it_did(version, case, files):
    bonus, expected = released.new_bonus(case), EXPECTED[version]["bonuses"][case]
    bonus.load_state_dict(explore.load_state(files / "bonuses" / f"{case}.pt"))
    again = released.new_bonus(case)  # saving it anew loses nothing either
    again.load_state_dict(bonus.state_dict())
    given = released.bonus_results(case, bonus)
    assert released.bonus_results(case, again) == given
    assert_allclose(given["next"], expected["next"], rtol=1e-3, atol=1e-6)
    assert_allclose(given["after an update"], expected["after an update"], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(("version", "name"), cases("wrappers"))
def test_a_wrapper_gives_what_it_did(version, name, files):
    env = released.new_wrapper(name)
    env.load_state_dict(explore.load_state(files / "wrappers" / f"{name}.pt"))
    assert_allclose(released.play(env, 2), EXPECTED[version]["wrappers"][name], rtol=1e-3)


@pytest.mark.parametrize(("version", "name"), cases("runs"))
def test_a_run_predicts_scores_and_goes_on_as_it_did(version, name, files, tmp_path):
    results = released.run_results(name, shutil.copytree(files / "runs" / name, tmp_path / "run"))
    assert results.keys() == EXPECTED[version]["runs"][name].keys()
    for what, expected in EXPECTED[version]["runs"][name].items():
        if name != "dqn-sil" or not what.startswith("resumed"):  # it explores by today's rules
            assert_allclose(results[what], expected, rtol=1e-3, atol=1e-5, err_msg=what)


@pytest.mark.parametrize("version", [version for version, name in cases("runs") if name == "dqn-sil"])
def test_dqn_sil_goes_on_with_all_that_it_had_learned(version, files):
    run = files / "runs/dqn-sil"
    saved = load_checkpoint(max(run.glob("checkpoints/*.pt")))
    agent = explore_agents.DQNSIL.load(
        run, gymnasium.vector.SyncVectorEnv([lambda: released.Script("bounded")] * 2)
    )
    assert len(agent.replay) == saved["logs"]["steps"]["end"] == 48
    state = agent.state_dict()
    # Before format 4, a bonus's state has another layout, which loading fills in.
    for part in (
        "model",
        "target",
        "optimiser",
        "scales",
        "turns",
        "sampler",
        *[INTRINSIC_KEY] * (version > 3),
    ):
        np.testing.assert_equal(plain(state[part]), plain(saved["state"][part]), err_msg=part)


def plain(state):
    if isinstance(state, dict):
        return {key: plain(value) for key, value in state.items() if key != "identity"}  # it names the format
    return [*map(plain, state)] if isinstance(state, list | tuple) else np.asarray(state)


@each_version
@pytest.mark.parametrize("name", ["ppo-vectors", "dqn-pictures", "q-learning"])
def test_a_runs_config_repeats_it(version, name, files, tmp_path):
    run = files / "runs" / name
    explore_agents.train(run / "config.yaml", out=tmp_path)
    for events in tmp_path.glob("events.*"):
        events.unlink()
    results = released.run_results(name, tmp_path)
    for what, expected in EXPECTED[version]["runs"][name].items():
        assert_allclose(results[what], expected, rtol=1e-2, atol=1e-4, err_msg=what)


@each_version
def test_a_finished_sweep_is_still_finished(files, tmp_path):
    out = shutil.copytree(files / "sweep", tmp_path / "sweep")
    assert explore_agents.sweep(released.SWEEP, cores=1, out=out)["finished"] == [
        str(out / "wide/count/seed-0")
    ]


@each_version
def test_a_sweeps_new_seeds_read_observations_as_its_old_ones_did(version, files, tmp_path):
    out = shutil.copytree(files / "sweep", tmp_path / "sweep")
    runs = load_sweep(released.SWEEP, {"seeds": 2, "bonuses": ["count", "none"]})[1]
    for _ in range(2):  # the second time, from the manifest as it is written today
        readings = [run.config.migrated().agent_options.get("reading") for run in add_to_manifest(out, runs)]
        assert readings == [None if version == READING else version, None] * 2


@pytest.mark.parametrize(
    ("bonus", "beta"),
    [("noveld", 0.02), ("cfn", 0.01), ("e3b * rnd", 0.02)],
)
def test_a_default_beta_is_that_of_the_format_and_a_given_one_stays(bonus, beta):
    def wrapped(**options):
        return explore.wrap(gymnasium.make("CartPole-v1"), bonus, **options)

    old, new, bare, given = wrapped(reading=4), wrapped(), wrapped(), wrapped(beta=beta)
    assert (old.intrinsic.beta, new.intrinsic.beta) == (0.1, beta)
    for env in new, given:
        env.load_state_dict(old.state_dict())
    bare.load_state_dict(old.intrinsic.state_dict())  # with no settings, as in format 1
    assert (new.intrinsic.beta, bare.intrinsic.beta, given.intrinsic.beta) == (0.1, 0.1, beta)


def test_cts_has_a_lower_beta_on_floats_from_format_5():
    env = gymnasium.make("CartPole-v1")
    betas = [
        explore.CTS(env.observation_space, env.action_space, reading=each).default_beta for each in (4, 5)
    ]
    assert betas == [0.05, 0.01]
