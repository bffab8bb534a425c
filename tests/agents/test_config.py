"""Configs as people type them."""

import pytest

import explore
from explore_agents.runs.config import load_config

CLEAN = "env: CartPole-v1\nbonus: rnd\nagent: dqn\nsteps: 1000000\nagent_options:\n  learning_rate: 0.0001\n"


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
        (CLEAN + "num_envs: 0\n", "'num_envs'.*nearest valid value is 1"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 7"),
        (CLEAN + "#" * 1_000_000, "1,000,0.. bytes"),
        ("- env\n", "key: value"),
    ],
    ids=["repeated", "unknown", "out of range", "code", "large", "a list"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(explore.InputError, match=message):
        read(tmp_path, text)
