import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import explore
from explore_agents import report, train
from explore_agents.runs.report import escaped
from explore_agents.runs.report_data import gather, interquartile_mean, on_grid, probability_of_improvement


def test_the_interquartile_mean_ignores_the_best_and_worst_quarter():
    assert interquartile_mean([1000, 1, 2, 3, 6, -50, -70, 900]).value == 3
    np.testing.assert_array_equal(interquartile_mean([[0, 5], [1, 5], [2, 5], [99, 5]]).value, [1.5, 5])


@pytest.mark.parametrize("seeds", [1, 3, 5, 8])
def test_the_interquartile_mean_is_scipys_and_waits_for_every_run(seeds):
    runs = np.random.default_rng(0).normal(size=(seeds, 6))
    expected = stats.trim_mean(runs, 0.25)
    runs[0, :2] = expected[:2] = np.nan
    np.testing.assert_allclose(interquartile_mean(runs).value, expected)


def test_the_interval_covers_the_truth_about_95_times_in_100():
    estimate = interquartile_mean(np.random.default_rng(0).normal(size=(30, 200)))
    assert 0.9 <= np.mean((estimate.low < 0) & (estimate.high > 0)) < 0.99


def test_a_curve_is_averaged_by_stretch_and_held_after_its_end():
    curve = np.array([[15, 1.0], [20, 3.0], [35, 7.0]])
    np.testing.assert_array_equal(on_grid(curve, np.array([10, 20, 30, 40, 50])), [np.nan, 2, 3, 7, 7])


def test_names_stay_text():
    assert escaped("a|b <img>\n[x](y) $") == r"a\|b \<img\> \[x\](y) \$"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three seeds with no bonus, whose scores are then set, and two of count that differ in beta."""
    folder = tmp_path_factory.mktemp("runs")
    config = {"env": "explore/DeepSea-v0", "env_options": {"size": 3}, "num_envs": 2, "steps": 256}
    for seed, (score, first) in enumerate([(0.2, None), (0.9, 100), (0.7, 200)]):
        summary = train(config, seed=seed, out=folder / f"plain-{seed}")
        changed = summary | {"episode_return": score, "first_reward_step": first}
        (folder / f"plain-{seed}/summary.json").write_text(json.dumps(changed))
    for beta in (0.1, 0.2):
        train(config, bonus="count", beta=beta, out=folder / f"count-{beta}")
    return folder


def test_loose_runs_are_grouped_by_how_they_differ(runs, tmp_path):
    text = report(runs, tmp_path, solved_at=0.7).read_text()
    assert "| none | 3 | 2 | 0.60 [0.20, 0.90] | 0.20, 0.90, 0.70 | 256 | 200 |" in text
    assert "| count beta=0.1 | 1 |" in text
    assert "| count beta=0.2 | 1 |" in text
    assert (tmp_path / "env-1.png").stat().st_size > 10_000


def test_an_unfinished_run_is_left_out_and_counted(runs, tmp_path):
    summary = train(runs / "plain-0/config.yaml", seed=9, out=tmp_path / "cut")
    (tmp_path / "cut/summary.json").write_text(json.dumps(summary | {"finished": False}))
    assert "| none | 3 of 4 |" in report([runs, tmp_path], tmp_path / "report").read_text()
    with pytest.raises(explore.InputError, match="None of these runs has finished"):
        report(tmp_path)


@pytest.mark.parametrize("text", ["{}", "[]", "", '{"finished": true}'])
def test_a_damaged_summary_is_named_and_its_run_left_out(text, runs, tmp_path, capsys):
    shutil.copytree(runs / "plain-0", tmp_path / "run")
    (tmp_path / "run/summary.json").write_text(text)
    assert gather([tmp_path], None)["explore/DeepSea-v0"]["none"] == ([], [tmp_path / "run"])
    assert "summary.json is damaged" in capsys.readouterr().err


def test_the_score_curve_is_the_mean_of_recent_episodes_however_few_a_round_ends(tmp_path):
    """Each round ends one episode, so a round's own mean jumps between 0 and 1."""
    options = {"num_envs": 1, "agent_options": {"rollout_steps": 2, "epochs": 1}, "steps": 60}
    summary = train(env="explore/DeepSea-v0", env_options={"size": 2}, out=tmp_path, **options)
    [result] = gather([tmp_path], None)["explore/DeepSea-v0"]["none"].results
    returns = result.curves["episode/return"][:, 1]
    assert np.ptp(returns) > 0.9
    np.testing.assert_allclose(result.scores[:, 1], returns.cumsum() / np.arange(1, 31), atol=1e-6)
    assert result.scores[-1, 1] == pytest.approx(summary["episode_return"])


def test_a_folder_without_runs_is_named(tmp_path):
    with pytest.raises(explore.InputError, match="no runs in or under"):
        report(tmp_path)


def test_the_chance_of_improvement_counts_pairs_of_runs():
    assert probability_of_improvement([1, 2, 3], [2, 0]).value == pytest.approx(4.5 / 6)
    assert tuple(probability_of_improvement([5, 6], [1, 2])) == (1, 1, 1)


def test_the_csv_has_a_row_for_each_run(runs, tmp_path):
    report(runs, tmp_path, solved_at=0.7)
    with (tmp_path / "runs.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["bonus"] == "none"]
    assert [(row["seed"], row["score"], row["solved"]) for row in rows] == [
        ("0", "0.2", "0"),
        ("1", "0.9", "1"),
        ("2", "0.7", "1"),
    ]
