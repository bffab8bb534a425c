"""Configs as people type them."""

import pytest

import explore
from explore_agents.cli import read_overrides
from explore_agents.runs.config import load_config
from explore_agents.runs.sweep_plan import load_sweep

CLEAN = "env: CartPole-v1\nbonus: rnd\nagent: dqn\nsteps: 1000000\nagent_options:\n  learning_rate: 0.0001\n"


def doubling(item):
    """A list in which each item holds the one before it twice."""
    return "[&a0 {a: 1}" + "".join(f", &a{index + 1} {item.format(index)}" for index in range(40)) + "]"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "run.yaml", {})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.0001", "1e-4"),
        ("1000000", "1e6"),
        ("1000000", "1_000_000"),
        ("1000000", "01000000"),
        ("\n", "\r\n"),
        ("env:", "\ufeffenv:"),
        ("\n", "  # why\n"),
        ("rnd", "RND"),
        (": rnd", ":\xa0rnd"),
        ("dqn", "Dqn"),
        ("rnd\n", "rnd\nbonus_options: &none {}\nprobes: *none\nout:\n"),
        (": rnd", ":\trnd"),
        ("  learning", "\tlearning"),
    ],
)
def test_a_typed_file_reads_like_a_clean_one(tmp_path, old, new):
    assert read(tmp_path, CLEAN.replace(old, new)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "bonus: cts\n", "line 7: the key 'bonus' is repeated"),
        (CLEAN + "sead: 1\n", "'sead'. Did you mean 'seed'"),
        (CLEAN + "num_envs: 0\n", "'num_envs'.*from 1 to 65536, not 0"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 7"),
        (CLEAN + "#" * 1_000_000, "1,000,0.. bytes"),
        ("- env\n", "key: value"),
        (CLEAN.replace("1000000", "500.000"), "line 4: steps is 500.000.* Write 500_000 or 500"),
        (CLEAN + "  replay_size: 100.000\n", "line 7: replay_size is 100.000"),
        (CLEAN.replace("1000000", "500,000"), "whole number.*Write it as 500000"),
        (CLEAN + "num_envs: 1e9\n", "from 1 to 65536, not 1000000000"),
        (CLEAN.replace("1000000", "1" * 400), "smaller number"),
        (CLEAN + f"seed: {doubling('[*a{0}, *a{0}]')}\n", "aliases stand for over 2,000,000"),
        (CLEAN + f"seed: {doubling('{{<<: [*a{0}, *a{0}]}}')}\n", "aliases stand for over 2,000,000"),
        (CLEAN + "probes: &loop {again: *loop}\n", "aliases stand for over 2,000,000"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(explore.InputError, match=message):
        read(tmp_path, text)


def test_three_decimals_are_a_plain_number_where_the_key_is_no_count(tmp_path):
    assert read(tmp_path, CLEAN + "beta: 10.000\n").beta == 10
    with pytest.raises(explore.InputError, match="Write 500_000 or 500"):
        read_overrides(None, {}, {"steps": "500.000"})


@pytest.mark.parametrize("typed", ["2024_01_15", "1.10", "12:30", "007", "1e3", "no"])
def test_a_folders_name_stays_as_typed(tmp_path, typed):
    assert read(tmp_path, f"{CLEAN}out: {typed}\n").out == typed
    assert read_overrides([f"out={typed}"], {}, {}) == {"out": typed}


def test_an_empty_out_is_the_default():
    assert load_sweep({"envs": "CartPole-v1", "out": None}, {})[0].out == "runs/sweep"


@pytest.mark.parametrize(
    ("version", "agent", "kept"), [(5, "dqn-sil", False), (5, "ppo", True), (6, "dqn-sil", True)]
)
def test_only_an_earlier_config_of_dqn_sil_loses_the_settings_that_have_gone(version, agent, kept, tmp_path):
    text = f"version: {version}\nenv: CartPole-v1\nagent: {agent}\nagent_options: {{gae_lambda: 0.5}}"
    assert ("gae_lambda" in read(tmp_path, text).agent_options) == kept


@pytest.mark.parametrize(
    ("version", "options"), [(6, {"epsilon": 0.25}), (7, {"epsilon": 0.5, "return_first": True})]
)
def test_an_earlier_range_of_epsilon_becomes_its_median(version, options, tmp_path):
    given = "agent_options: {epsilon: 0.5, return_first: true}"
    found = read(tmp_path, f"version: {version}\nenv: CartPole-v1\nagent: dqn-sil\n{given}").agent_options
    assert {name: value for name, value in found.items() if name != "reading"} == options


def test_a_config_of_version_1_keeps_its_behaviour(tmp_path):
    old = read(tmp_path, f"version: 1\n{CLEAN}")
    assert (old.version, old.agent_options) == (
        7,
        {"learning_rate": 1e-4, "reading": 1, "normalize_gamma": 0.99, "layer_norm": False},
    )
    assert read(tmp_path, CLEAN).agent_options == {"learning_rate": 1e-4}
