"""The CleanRL-style and TorchRL examples: they run, and it is the bonus that finds Deep Sea's reward."""

import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from tests.helpers import read_curves

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def deep_sea(tmp_path, monkeypatch):
    """Registers Deep Sea at a size, and returns its id."""
    monkeypatch.chdir(tmp_path)

    def register(size):
        spec = gymnasium.envs.registration.EnvSpec(
            "Sea-v0", "explore_envs.deep_sea:DeepSea", kwargs={"size": size}
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register


def test_a_cleanrl_loop_solves_deep_sea_only_with_the_bonus(deep_sea):
    train, env = runpy.run_path(str(SCRIPTS / "cleanrl_ppo.py"))["train"], deep_sea(12)
    scores = {bonus: np.mean(train(env, bonus, 25_000, seed=0)[-100:]) for bonus in ("count", "none")}
    assert scores["count"] > 0.5 > 0.05 > scores["none"]
    assert "episode/intrinsic_return" in read_curves("runs/cleanrl-count")


def test_the_cleanrl_loop_takes_under_ten_lines_and_a_learned_bonus(deep_sea):
    lines = (SCRIPTS / "cleanrl_ppo.py").read_text("utf-8").split('"""', 2)[2].splitlines()
    naming_ours = [
        line for line in lines if any(word in line for word in ("explore.", "decoder", "intrinsic"))
    ]
    marked = [line for line in lines if line.endswith("# explore")]
    assert set(naming_ours) <= set(marked)
    assert len(marked) < 10
    runpy.run_path(str(SCRIPTS / "cleanrl_ppo.py"))["train"](deep_sea(4), "rnd", 2048, seed=0)
    assert "loss/rnd" in read_curves("runs/cleanrl-rnd")


def test_torchrl_learns_from_the_bonus_and_reads_the_extrinsic_reward(deep_sea):
    earned = runpy.run_path(str(SCRIPTS / "torchrl_ppo.py"))["train"](deep_sea(4), "count", 1536, seed=0)
    assert 2 * earned[0] < earned[-1] <= 64 * 0.99 + 1e-3
    assert read_curves("runs/torchrl-count")["bonus/scaled"][-1][1] > 0
